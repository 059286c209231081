"""A periodic 3-D halo exchange with corners, of three float64 fields."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench.support import compiled, job, limits
from mpistream._tools.bench.support.racing import Entry, race
from mpistream._tools.bench.support.timing import Run, replaying
from mpistream._tools.tables import Row, Rows

Field = np.ndarray[Any, Any]

_LEGEND = """\
Time of a step that rewrites the edges of three float64 fields, and exchanges their 3-D halos.
  mpistream  one request, replayed from a graph
  subarray   persistent MPI from C, with subarray datatypes, an axis at a time
  packed     the same with packing kernels; `better` is the faster of these two
  mpi4py     the subarrays from Python; and so are GHEX and PETSc's DMDA, where installed
  limit      the rewriting, and a bare copy of as many bytes as the ghost cells have, in one run"""
_SAMPLE_SECONDS = 0.02
_PACKAGES = {"ghex": "ghex", "petsc": "petsc4py"}


class _Fields:
    """Every cell should hold its own global index, with the field's number in the fraction."""

    def __init__(self, grid: ms.Grid, fields: Sequence[Field]) -> None:
        from mpistream._tools.bench.support.copies import copy_box

        reach = np.ix_(*(np.arange(part.start - 1, part.stop + 1) for part in grid.owned))
        self._indices = np.ravel_multi_index(reach, grid.shape, mode="wrap")
        self._fields, self._block = fields, grid.block
        self.kernels = []
        for number, field in enumerate(fields):
            for axis, part in enumerate(grid.block):
                for at in (part.start, part.stop - 1):
                    face = (*grid.block[:axis], slice(at, at + 1), *grid.block[axis + 1 :])
                    self.kernels.append((copy_box, field[face], self._indices[face] + number / 4))
        self.rewriting = [compiled.kernel(*kernel) for kernel in self.kernels]

    def entry(self, run: Run) -> Entry:
        def is_right() -> bool:
            for number, field in enumerate(self._fields):
                field[...] = -1
                field[2:-2, 2:-2, 2:-2] = self._indices[2:-2, 2:-2, 2:-2] + number / 4
            run(1)
            return all(np.array_equal(u, self._indices + n / 4) for n, u in enumerate(self._fields))

        return Entry(run, is_right)


def _peer(grid: ms.Grid, stack: ExitStack, make: Any) -> Entry:
    arrays, step = make(grid, stack)
    fields = _Fields(grid, arrays)
    if isinstance(step, list):
        return fields.entry(compiled.loop(*fields.rewriting, *step))
    rewrite = compiled.loop(*fields.rewriting)

    def run(times: int) -> None:
        for _ in range(times):
            rewrite(1)
            step()

    return fields.entry(run)


def _row(comm: ms.Comm, side: int, rounds: int) -> Row:
    from mpistream._runtime.mpi import MPI
    from mpistream._tools.bench.support import halo_peers

    dims = MPI.Compute_dims(comm.size, 3)
    grid = ms.Grid(comm, [side * blocks for blocks in dims], dims=dims)
    libraries = [
        name
        for name, package in _PACKAGES.items()
        if comm.mpi.allreduce(bool(find_spec(package)), op=min)
    ]
    makers = {name: getattr(halo_peers, name) for name in ("mpi4py", *libraries)}
    makers |= {
        name: partial(halo_peers.from_c, packs=name == "packed") for name in ("subarray", "packed")
    }
    with ExitStack() as stack:
        arrays = [grid.zeros() for _ in range(halo_peers.FIELDS)]
        fields, halo = _Fields(grid, arrays), stack.enter_context(grid.halo_init(*arrays))
        ms.match(halo)
        run = replaying(stack.enter_context(ms.Queue()), halo, *fields.kernels)
        words = 2 * len(arrays) * ((side + 2) ** 3 - side**3)
        ours = {"mpistream": fields.entry(run)} | limits.bare_work(fields.rewriting, words)
        peers = {name: partial(_peer, grid, stack, make) for name, make in makers.items()}
        timings = race(comm, f"the halo exchange at {side}", ours, peers, rounds, _SAMPLE_SECONDS)
    timings = timings.with_fastest(better=("subarray", "packed"), limit=limits.METHODS)
    others = "mpi4py", *libraries, "limit"
    row = {"side": side} | timings.times(["mpistream", "subarray", "packed", *others])
    return row | timings.ratios(*(f"mpistream/{name}" for name in ("better", *others)))


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    return (_row(comm, side, options.rounds) for side in options.sizes)


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(benchmarks, "halo", "a 3-D halo exchange", _LEGEND, _measure)
    parser.option("--sizes", parsing.sizes, "32,128", "a rank's cells a side")
