"""Times the solvers of examples/ beside the same kernels under mpi4py, and the exact sum beside a
plain one. Run it under mpiexec. It prints JSON."""

import json
import math
import runpy
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import numba
import numpy as np
from mpi4py import MPI

import mpistream as ms
from mpistream._tools.bench.support.racing import Entry, race
from mpistream._tools.bench.support.timing import pin_to_core, repeating, replaying
from mpistream.patterns import halo

EXAMPLES = Path(__file__).parents[2] / "examples"
SIDES, TERMS, ROUNDS, SECONDS = (64, 256, 1024), (1000, 1_000_000), 11, 0.03


@numba.njit(fastmath=True)
def plain_sum(terms, total):
    own = 0.0
    for index in range(len(terms)):
        own += terms[index]
    total[0] = own


def plain_sum_init(comm, terms, total):
    own = np.zeros(1)
    return [partial(plain_sum, terms.reshape(-1), own), partial(comm.mpi.Allreduce, own, total)]


def plain_halo_init(grid, *fields, corners=True):
    """Persistent requests on subarray datatypes, all started and waited for at once."""
    mpi, requests = grid.comm.mpi, []
    for tag, field in enumerate(fields):
        own, u = field if isinstance(field, tuple) else (grid, field)
        traffic = halo.traffic(own._decomposition, mpi.rank, corners)
        for init, boxes in zip((mpi.Recv_init, mpi.Send_init), traffic, strict=True):
            for peer in boxes:
                for box in boxes[peer]:
                    starts = [part.start for part in box]
                    kind = MPI.DOUBLE.Create_subarray(u.shape, u[box].shape, starts).Commit()
                    requests.append(init([u, 1, kind], peer, tag))
    steps = partial(MPI.Prequest.Startall, requests), partial(MPI.Request.Waitall, requests)
    return steps if requests else ()


class PlainQueue:
    """Takes a solver's enqueue calls, and makes them one by one from Python."""

    @contextmanager
    def record(self):
        self._calls = []
        yield self._calls

    def enqueue(self, request):
        self._calls += request

    def enqueue_kernel(self, kernel, *arguments):
        self._calls.append(partial(kernel, *arguments))

    def enqueue_graph(self, calls, times, until=(False,)):
        for _ in range(times):
            if until[0]:
                return
            for call in calls:
                call()

    def synchronize(self):
        pass


def with_plain_mpi(make, comm, side):
    with (
        mock.patch.object(ms.Grid, "halo_init", plain_halo_init),
        mock.patch.object(ms.Grid, "zeros", lambda grid: np.zeros(grid.local_shape)),
        mock.patch.object(ms.Comm, "exact_sum_init", plain_sum_init),
        mock.patch.object(ms, "match"),
    ):
        return make(comm, PlainQueue(), side)


def shallow_water(example, comm, queue, side):
    basin = example["Basin"](comm, queue, (side, side))
    grid, h = basin.grids["h"], basin.fields["h"]

    def run(times):
        queue.enqueue_graph(basin.step, times)
        queue.synchronize()

    def is_right():
        for field in basin.fields.values():
            field[...] = 0
        h[grid.block] = example["drop"](grid.shape)[grid.owned]
        run(5)
        return np.array_equal(h[grid.block], example["run_serially"](grid.shape, 5)[grid.owned])

    return Entry(run, is_right)


def multigrid(example, comm, queue, side):
    poisson = example["Poisson"](comm, queue, (side, side))
    x = np.random.default_rng(0).random((side, side))
    u, grid = np.pad(x, 1), poisson.grid
    b = (4 * x - u[:-2, 1:-1] - u[2:, 1:-1] - u[1:-1, :-2] - u[1:-1, 2:])[grid.owned].copy()

    def is_right():
        poisson.solve(b)
        return np.allclose(poisson.x[grid.block], x[grid.owned], rtol=0, atol=1e-6)

    return Entry(repeating(poisson.solve, b), is_right)


def sums(comm, queue, count):
    """Each rank has that many terms. The plain sum is a vectorized kernel and our all-reduce."""
    terms, total, own = np.random.default_rng(comm.rank).normal(size=count), *np.zeros((2, 1))
    exact, plain = comm.exact_sum_init(terms, total), comm.allreduce_init(own, total)
    ms.match(exact, plain)
    expected = math.fsum(np.concatenate(comm.mpi.allgather(terms)))

    def entry(run, error):
        def is_right():
            total[0] = np.nan
            run(1)
            return abs(total[0] - expected) <= error

        return Entry(run, is_right)

    ours = {"mpistream": entry(replaying(queue, exact), 0)}
    return ours, lambda: entry(replaying(queue, plain, (plain_sum, terms, own)), 1e-6)


def row(comm, work, size, ours, peer):
    timings = race(comm, work, ours, {"baseline": peer}, ROUNDS, SECONDS)
    figures = timings.times(["mpistream", "baseline"]) | timings.ratios("mpistream/baseline")
    return {"work": work, "count": size} | figures


def rows(comm, queue):
    for solver in (shallow_water, multigrid):
        make = partial(solver, runpy.run_path(EXAMPLES / f"{solver.__name__}.py"))
        for side in SIDES:
            ours = {"mpistream": make(comm, queue, side)}
            yield row(comm, solver.__name__, side, ours, partial(with_plain_mpi, make, comm, side))
    for count in TERMS:
        yield row(comm, "exact sum", count, *sums(comm, queue, count))


if __name__ == "__main__":
    pin_to_core(MPI.COMM_WORLD)
    with ms.Comm() as comm, ms.Queue() as queue:
        result = {"format": 1, "rows": list(rows(comm, queue))}
        if comm.rank == 0:
            print(json.dumps(result))
