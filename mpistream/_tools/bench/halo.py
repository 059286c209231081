"""A periodic 3-D halo exchange with corners, of three float64 fields.

The baselines use the quickest scheme that we know from Python. They exchange one axis at a time,
each face with the ghost cells already filled, so six messages do the work of 26. All the fields
share a message, requests are persistent, and an axis with one rank is a NumPy copy.
"""

import argparse
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

import mpistream as ms
from mpistream._tools import parsing
from mpistream._tools.bench.support import job
from mpistream._tools.bench.support.limits import beside_bare_work
from mpistream._tools.bench.support.timing import Run, interleave, replaying, require
from mpistream._tools.tables import Row, Rows
from mpistream.patterns.regions import Box

Field = np.ndarray[Any, Any]
Copies = list[tuple[Field, Field]]  # Each pair is a target and its source.

_LEGEND = """\
Time of a periodic 3-D halo exchange with corners, of three float64 fields.
  mpistream  one request, replayed from a graph
  subarray   persistent mpi4py with subarray datatypes, an axis at a time
  packed     the same with NumPy packing; `better` is the faster of these two
  limit      a bare copy of as many bytes as the ghost cells have, in one run"""
_SAMPLE_SECONDS = 0.02
_FIELDS = 3


class _Shift(NamedTuple):
    """One direction along one axis."""

    edge: Box
    dest: int
    ghost: Box
    source: int


class _Phase(NamedTuple):
    before: Copies
    requests: list[Any]
    after: Copies


Messages = Callable[[ms.Comm, Sequence[Field], list[_Shift], ExitStack], _Phase]


def _shifts(grid: ms.Grid, axis: int) -> list[_Shift]:
    def face(at: int) -> Box:
        filled = (slice(0, cells) for cells in grid.local_shape[axis + 1 :])
        return (*grid.block[:axis], slice(at, at + 1), *filled)

    def neighbour(offset: int) -> int:
        coords = list(grid.coords)
        coords[axis] += offset
        return int(np.ravel_multi_index(coords, grid.dims, mode="wrap"))

    last, below, above = grid.local_shape[axis] - 2, neighbour(-1), neighbour(1)
    return [
        _Shift(face(last), above, face(0), below),
        _Shift(face(1), below, face(last + 1), above),
    ]


def _subarrays(
    comm: ms.Comm, fields: Sequence[Field], shifts: list[_Shift], stack: ExitStack
) -> _Phase:
    from mpistream._runtime.mpi import MPI

    def message(box: Box) -> list[Any]:
        sizes, starts = [part.stop - part.start for part in box], [part.start for part in box]
        face = MPI.DOUBLE.Create_subarray(fields[0].shape, sizes, starts)
        faces = face.Create_hindexed_block(1, [MPI.Get_address(field) for field in fields]).Commit()
        face.Free()
        stack.callback(faces.Free)
        return [MPI.BOTTOM, 1, faces]

    receives = [comm.mpi.Recv_init(message(s.ghost), s.source, tag) for tag, s in enumerate(shifts)]
    sends = [comm.mpi.Send_init(message(s.edge), s.dest, tag) for tag, s in enumerate(shifts)]
    return _Phase([], receives + sends, [])


def _packed(comm: ms.Comm, fields: Sequence[Field], shifts: list[_Shift], _: ExitStack) -> _Phase:
    phase = _Phase([], [], [])
    for tag, shift in enumerate(shifts):
        outgoing, incoming = np.zeros((2, len(fields), *fields[0][shift.edge].shape))
        phase.requests.insert(0, comm.mpi.Recv_init(incoming, shift.source, tag))
        phase.requests.append(comm.mpi.Send_init(outgoing, shift.dest, tag))
        for index, field in enumerate(fields):
            phase.before.append((outgoing[index], field[shift.edge]))
            phase.after.append((field[shift.ghost], incoming[index]))
    return phase


def _mpi4py(grid: ms.Grid, fields: Sequence[Field], messages: Messages, stack: ExitStack) -> Run:
    from mpistream._runtime.mpi import MPI

    phases = []
    for axis in reversed(range(3)):  # In this order, the largest faces are contiguous.
        shifts = _shifts(grid, axis)
        if grid.dims[axis] == 1:
            phases.append(_Phase([(u[s.ghost], u[s.edge]) for u in fields for s in shifts], [], []))
        else:
            phases.append(messages(grid.comm, fields, shifts, stack))
        for request in phases[-1].requests:
            stack.callback(request.Free)
    start_all, wait_all = MPI.Prequest.Startall, MPI.Request.Waitall

    def run(exchanges: int) -> None:
        for _ in range(exchanges):
            for before, requests, after in phases:
                for target, source in before:
                    target[...] = source
                if requests:
                    start_all(requests)
                    wait_all(requests)
                for target, source in after:
                    target[...] = source

    return run


def _streamed(grid: ms.Grid, fields: Sequence[Field], stack: ExitStack) -> Run:
    halo = stack.enter_context(grid.halo_init(*fields))
    ms.match(halo)
    return replaying(stack.enter_context(ms.Queue()), halo)


def _check(grid: ms.Grid, name: str, fields: Sequence[Field], run: Run) -> None:
    """Every cell must hold its own global index, with the field's number in the fraction."""
    reach = np.ix_(*(np.arange(part.start - 1, part.stop + 1) for part in grid.owned))
    indices = np.ravel_multi_index(reach, grid.shape, mode="wrap")
    for number, field in enumerate(fields):
        field[...] = -1
        field[grid.block] = indices[grid.block] + number / 4
    run(1)
    is_right = all(np.array_equal(u, indices + number / 4) for number, u in enumerate(fields))
    require(grid.comm.mpi, is_right, f"the {name} halo exchange")


def _row(comm: ms.Comm, side: int, rounds: int) -> Row:
    from mpistream._runtime.mpi import MPI

    dims = MPI.Compute_dims(comm.size, 3)
    grid = ms.Grid(comm, [side * blocks for blocks in dims], dims=dims)
    fields = {"mpistream": [grid.zeros() for _ in range(_FIELDS)]}
    with ExitStack() as stack:
        runs = {"mpistream": _streamed(grid, fields["mpistream"], stack)}
        baselines: dict[str, Messages] = {"subarray": _subarrays, "packed": _packed}
        for name, messages in baselines.items():
            fields[name] = [np.zeros(grid.local_shape) for _ in range(_FIELDS)]
            runs[name] = _mpi4py(grid, fields[name], messages, stack)
        for name, run in runs.items():  # This also touches every page before the timing.
            _check(grid, name, fields[name], run)
        timings = interleave(comm.mpi, runs, rounds, _SAMPLE_SECONDS)
        words = 2 * _FIELDS * ((side + 2) ** 3 - side**3)
        ours = "mpistream", runs["mpistream"]
        limit = beside_bare_work(comm, ours, rounds, _SAMPLE_SECONDS, copied=words)
        for name, run in runs.items():
            _check(grid, name, fields[name], run)
    ratio = timings.ratio("mpistream", min(baselines, key=timings.microseconds))
    return {"side": side} | timings.times(runs) | {"mpistream/better": ratio} | limit


def _measure(comm: ms.Comm, options: argparse.Namespace) -> Rows:
    return (_row(comm, side, options.rounds) for side in options.sizes)


def add_parser(benchmarks: Any) -> None:
    parser = job.add_parser(benchmarks, "halo", "a 3-D halo exchange", _LEGEND, _measure)
    parser.option("--sizes", parsing.sizes, "32,128", "a rank's cells a side")
