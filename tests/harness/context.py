"""The `ctx` of a conformance case: all that differs between configurations."""

import importlib
import time

import numpy as np

import mpistream as ms
from harness import host_kernels


class Context:
    kernels = host_kernels
    backlog = 65_536
    can_skip_kernels = True  # after a failure; a GPU's have been launched by then

    def __init__(self, configuration, mpi):
        self._configuration = configuration
        self._queues = []
        self.mpi, self.rank, self.size = mpi, mpi.rank, mpi.size
        self.left, self.right = (self.rank - 1) % self.size, (self.rank + 1) % self.size
        self.comm = ms.Comm(mpi, congestion_control=ms.MLCC() if configuration.has_mlcc else None)
        self.queue = self.new_queue()

    @property
    def part_kernels(self):
        """Get them before anything waits, since that may load them."""
        return importlib.import_module(f"harness.{'gpu' if self.queue.stream else 'host'}_parts")

    def new_stream(self):
        return None

    def new_queue(self):
        self._queues.append(ms.Queue(self.new_stream()))
        return self._queues[-1]

    def array(self, values, memory="ordinary"):
        """A copy that the stream can use, in "ordinary" memory or in "comm" memory."""
        values = np.array(values)
        if memory == "ordinary":
            return values
        array = self.comm.zeros(values.shape, values.dtype)
        array[...] = values
        return array

    def read(self, array):
        """A NumPy copy."""
        return np.array(array)

    def transport_to(self, peer):
        """What match must choose."""
        environment = self._configuration.environment
        per_node = int(environment.get("MPISTREAM_RANKS_PER_NODE", 0))
        is_neighbour = per_node and peer // per_node == self.rank // per_node
        is_free_choice = environment.get("MPISTREAM_TRANSPORT", "auto") == "auto"
        uses_shm = is_neighbour and (is_free_choice or per_node > 1)
        return "shm" if uses_shm else self._configuration.transport

    def one_way(self, buffer, tag=0, ready=False):
        """This rank's end of a message from rank 0 to rank 1, not yet matched."""
        if self.rank == 0:
            return self.comm.send_init(buffer, 1, tag, ready)
        return self.comm.recv_init(buffer, 0, tag)

    def matched_one_way(self, buffer, tag=0, ready=False):
        request = self.one_way(buffer, tag, ready)
        ms.match(request)
        return request

    def matched_ring(self, outgoing, incoming, tag=0):
        """A send to the right and a receive from the left."""
        send = self.comm.send_init(outgoing, self.right, tag)
        receive = self.comm.recv_init(incoming, self.left, tag)
        ms.match(send, receive)
        return send, receive

    def run(self, *requests):
        self.queue.enqueue_start(*requests)
        self.queue.enqueue_wait(*requests)
        self.queue.synchronize()

    def assert_usable(self):
        """Collective. The queue and the Comm can still carry a message."""
        incoming = self.array([-1])
        self.run(*self.matched_ring(self.array([self.rank]), incoming, tag=999))
        assert self.read(incoming) == self.left

    def barrier(self):
        """MPI's own spins, which starves the other ranks when they share cores."""
        request = self.mpi.Ibarrier()
        while not request.Test():
            time.sleep(0.0001)

    def close(self):
        for queue in self._queues:
            queue.free()
        self.barrier()
        self.comm.free()
