"""A repeated exchange whose kernels check every step's data."""

import time

import numpy as np

import mpistream as ms

KINDS = ["standard", "ready", "halo"]


def wait_until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not come to pass"
        time.sleep(0.001)


class Exchange:
    """Each step swaps `count` messages with the peer, or fills a 1-D halo. On one or two ranks.

    Steps alternate between two sets of ready sends, which keeps their promise.
    """

    def __init__(self, comm, kind, count=1, length=4):
        self.steps = self.wrong = 0
        self._rank, self._peer = comm.rank, comm.size - 1 - comm.rank
        self._enqueued = 0
        if kind == "halo":
            self._phases = [self._halo(comm, length)]
        else:
            sets = 2 if kind == "ready" and comm.size > 1 else 1
            self._phases = [self._messages(comm, kind, count, length) for _ in range(sets)]
        self.requests = [request for requests, _, _ in self._phases for request in requests]

    def _halo(self, comm, length):
        grid = ms.Grid(comm, 2 * length, ghost=length)
        field = np.zeros(grid.local_shape, np.int64)
        halo = grid.halo_init(field)
        ms.match(halo)
        return [halo], field[grid.block], field.reshape(3, length)[::2]

    def _messages(self, comm, kind, count, length):
        sent, received = np.zeros((2, count, length), np.int64)
        requests = []
        for outgoing, incoming in zip(sent, received, strict=True):
            send = comm.send_init(outgoing, self._peer, ready=kind == "ready")
            requests += [send, comm.recv_init(incoming, self._peer)]
            ms.match(*requests[-2:])
        return requests, sent, received

    def _produce(self, sent):
        sent[...] = 2 * (self.steps + 1) + self._rank

    def _consume(self, received):
        self.wrong += np.count_nonzero(received != 2 * (self.steps + 1) + self._peer)
        self.steps += 1

    def enqueue(self, queue, steps=1):
        for _ in range(steps):
            requests, sent, received = self._phases[self._enqueued % len(self._phases)]
            self._enqueued += 1
            queue.enqueue_kernel(self._produce, sent)
            queue.enqueue_start(*requests)
            queue.enqueue_wait(*requests)
            queue.enqueue_kernel(self._consume, received)

    def run(self, queue, steps):
        expected = self.steps + steps
        self.enqueue(queue, steps)
        queue.synchronize()
        assert (self.steps, self.wrong) == (expected, 0)

    def free(self):
        for request in self.requests:
            request.free()
