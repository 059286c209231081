"""A producer that sends each part as soon as it has filled it."""

import argparse
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench.support import compiled, job
from mpistream._tools.bench.support.racing import Entry, race
from mpistream._tools.bench.support.timing import Run, interleave_evenly
from mpistream._tools.tables import Row, Rows

_LEGEND = """\
Time for rank 0 to fill a buffer, rank 1 to receive it, and an empty reply to come back.
  parts  pready after each part, from the kernel    mpi    MPI's partitioned calls, from C
  whole  one send after the kernel                  part   `parts` over the number of parts
A paced producer takes as long as sending the whole buffer does. Otherwise it only writes."""
_SAMPLE_SECONDS = 0.02
_WORD = 8
_SMALL_PARTS = 256  # of one word each, to time pready itself


class _Case:
    def __init__(self, comm: ms.Comm, shape: tuple[int, int], stack: ExitStack) -> None:
        self._comm, self._stack, self._shape = comm, stack, shape
        self._is_sender, self._peer = comm.rank == 0, 1 - comm.rank
        self.state = np.zeros(5, np.int64)

    def _entry(self, run: Run, parts: Any) -> Entry:
        def is_right() -> bool:
            self.state[0] = stamp = self._comm.mpi.bcast(int(self.state[0]))
            run(2)
            return bool((parts == stamp + 2 + np.arange(len(parts))[:, None]).all())

        return Entry(run, is_right)

    def streamed(self, in_parts: bool) -> Entry:
        from mpistream._tools.bench.support import producer

        comm, queue = self._comm, self._stack.enter_context(ms.Queue())
        parts, peer = comm.zeros(self._shape, np.int64), self._peer
        if in_parts:
            data = (comm.psend_init if self._is_sender else comm.precv_init)(
                parts, len(parts), peer
            )
        else:
            data = (comm.send_init if self._is_sender else comm.recv_init)(parts, peer)
        reply = (comm.recv_init if self._is_sender else comm.send_init)(np.empty(0), peer, 1)
        ms.match(*map(self._stack.enter_context, (data, reply)))
        with queue.record() as graph:
            if not self._is_sender:
                queue.enqueue(data)
                queue.enqueue(reply)
            elif in_parts:
                queue.enqueue_start(data, reply)
                queue.enqueue_kernel(producer.fill_and_mark, parts, self.state, data.handle)
                queue.enqueue_wait(data, reply)
            else:
                queue.enqueue_kernel(producer.fill, parts, self.state)
                queue.enqueue(data, reply)

        def run(times: int) -> None:
            queue.enqueue_graph(graph, times)
            queue.synchronize()

        return self._entry(run, parts)

    def in_mpi(self) -> Entry:
        from mpistream._runtime.mpi import word
        from mpistream._tools.bench.support import producer

        mpi, parts = self._comm.mpi, np.zeros(self._shape, np.int64)
        inits = (
            (mpi.Psend_init, mpi.Recv_init) if self._is_sender else (mpi.Precv_init, mpi.Send_init)
        )
        data, reply = (
            inits[0](parts, len(parts), self._peer, 0),
            inits[1](np.empty(0), self._peer, 1),
        )
        for request in (data, reply):
            self._stack.callback(request.Free)
        calls = [compiled.start(data)]
        if self._is_sender:
            calls.append(compiled.start(reply))
            for part in range(len(parts)):
                calls.append(compiled.kernel(producer.fill_part, parts, part, self.state))
                calls.append(compiled.mpi("Pready", part, word(data)))
            calls.append(compiled.wait(data))
        else:
            calls += compiled.wait(data), compiled.start(reply)
        return self._entry(compiled.loop(*calls, compiled.wait(reply)), parts)

    def pace(self, whole: Run) -> None:
        """Makes producing take as long as sending."""
        from mpistream._tools.bench.support import producer

        parts = np.ones(self._shape, np.int64)
        runs = {
            "step": whole,
            "writing": compiled.loop(compiled.kernel(producer.fill, parts, self.state)),
        }
        timings = interleave_evenly(self._comm.mpi, runs, 3, _SAMPLE_SECONDS)
        sending = timings.microseconds("step") - timings.microseconds("writing")
        self.state[1] = max(0, 1000 * sending / len(parts))


def _row(comm: ms.Comm, size: int, parts: int, is_paced: bool, rounds: int) -> Row:
    with ExitStack() as stack:
        case = _Case(comm, (parts, max(1, size // parts // _WORD)), stack)
        ours = {"parts": case.streamed(True), "whole": case.streamed(False)}
        if is_paced:
            case.pace(ours["whole"].run)
        what = f"sending {size} bytes in parts"
        timings = race(comm, what, ours, {"mpi": case.in_mpi}, rounds, _SAMPLE_SECONDS)
    row: Row = {"bytes": size, "count": parts, "paced": is_paced}
    row |= timings.times(["parts", "whole", "mpi"])
    row["part_us"] = timings.microseconds("parts") / parts
    return row | timings.ratios("parts/mpi", "parts/whole")


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    row = partial(_row, comm, rounds=options.rounds)
    if comm._open_context().is_one_host:
        yield row(_WORD * _SMALL_PARTS, _SMALL_PARTS, False)
    for size in options.sizes:
        yield row(size, options.parts, True)


def add_parser(benchmarks: Any) -> None:
    summary = "parts that leave while the kernel runs"
    parser = job.add_parser(benchmarks, "partitioned", summary, _LEGEND, _measure, ranks=2)
    parser.option("--sizes", parsing.sizes, "128,16K,256K,4M", "of the whole buffer, in bytes")
    parser.option("--parts", parsing.positive, 16, "in the buffer")
