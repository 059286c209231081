"""One job of `bench interleave`, on two ranks: all-reduce, sleep in place of computing, and repeat.

Rank 0 prints a line when it is ready, reads the time at which to begin, and prints the timeline.
"""

import json
import sys
import time
from collections.abc import Iterator, Sequence

import numpy as np

import mpistream as ms
from mpistream._tools.bench.support.timing import WrongResult


def _transfers(comm: ms.Comm, nbytes: int, pauses: Sequence[float]) -> Iterator[list[float]]:
    queue = ms.Queue()
    gradients = np.zeros(nbytes // 4, np.float32)
    request = comm.allreduce_init(gradients, gradients, algorithm="ring")
    ms.match(request)
    if comm.rank == 0:
        print("ready", flush=True)
    broadcast = comm.mpi.Ibcast(begin := np.array([input() if comm.rank == 0 else 0], float))
    while not broadcast.Test():  # A blocking call would spin, and slow the other jobs' start.
        time.sleep(0.001)

    due = float(begin[0])
    for iteration, pause in enumerate(pauses):
        gradients.fill(iteration + comm.rank)
        time.sleep(max(0.0, due - time.monotonic()))
        began = time.monotonic()
        queue.enqueue(request)
        queue.synchronize()
        ended = time.monotonic()
        due = ended + pause
        if not gradients.min() == gradients.max() == 2 * iteration + 1:
            raise WrongResult(f"the all-reduce gave a wrong result in iteration {iteration + 1}")
        yield [began - begin[0], ended - begin[0]]


def main() -> None:
    order = json.loads(sys.argv[1])
    mlcc = order["mlcc"] and ms.MLCC(*order["mlcc"])
    comm = ms.Comm(transport="proxy", congestion_control=mlcc)
    if comm.size != 2:
        sys.exit("mpiexec does not belong to the MPI library that mpi4py loads")
    transfers = list(_transfers(comm, order["bytes"], order["pauses"]))
    if comm.rank == 0:
        print(json.dumps(transfers), flush=True)


if __name__ == "__main__":
    main()
