"""The baselines of the periodic 3-D halo exchange.

Those over plain MPI exchange one axis at a time, each face with the ghost cells already filled, so
six messages do the work of 26. All the fields share a message, requests are persistent, and an axis
with one rank is a copy.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

import mpistream as ms
from mpistream._runtime.mpi import MPI
from mpistream._tools.bench.support import compiled
from mpistream._tools.bench.support.copies import copy_box
from mpistream.patterns.regions import Box

Field = np.ndarray[Any, Any]
Copies = list[tuple[Field, Field]]  # Each pair is a target and its source.
FIELDS = 3


class Exchange(NamedTuple):
    fields: Sequence[Field]
    step: list[compiled.Call] | Callable[[], object]  # Calls from C, or a function of Python's.


class _Phase(NamedTuple):
    before: Copies
    requests: list[Any]
    after: Copies


class _Shift(NamedTuple):
    """One direction along one axis."""

    edge: Box
    dest: int
    ghost: Box
    source: int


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


def _phases(grid: ms.Grid, fields: Sequence[Field], packs: bool, stack: ExitStack) -> list[_Phase]:
    phases = []
    for axis in reversed(range(3)):  # In this order, the largest faces are contiguous.
        shifts = _shifts(grid, axis)
        if grid.dims[axis] == 1:
            phases.append(_Phase([(u[s.ghost], u[s.edge]) for u in fields for s in shifts], [], []))
        else:
            phases.append((_packed if packs else _subarrays)(grid.comm, fields, shifts, stack))
        for request in phases[-1].requests:
            stack.callback(request.Free)
    return phases


def from_c(grid: ms.Grid, stack: ExitStack, packs: bool) -> Exchange:
    fields, calls = [np.zeros(grid.local_shape) for _ in range(FIELDS)], []
    for before, requests, after in _phases(grid, fields, packs, stack):
        calls += [compiled.kernel(copy_box, *pair) for pair in before]
        calls += [*map(compiled.start, requests), *map(compiled.wait, requests)]
        calls += [compiled.kernel(copy_box, *pair) for pair in after]
    return Exchange(fields, calls)


def mpi4py(grid: ms.Grid, stack: ExitStack) -> Exchange:
    fields = [np.zeros(grid.local_shape) for _ in range(FIELDS)]
    phases = _phases(grid, fields, False, stack)

    def step() -> None:
        for before, requests, _ in phases:
            for target, source in before:
                target[...] = source
            if requests:
                MPI.Prequest.Startall(requests)
                MPI.Request.Waitall(requests)

    return Exchange(fields, step)


def ghex(grid: ms.Grid, _: ExitStack) -> Exchange:
    """GHEX wants its first axis to be the fastest, so it gets the transposes."""
    from ghex.context import make_context
    from ghex.structured import regular
    from ghex.structured.cartesian_sets import UnitRange

    def box(parts: Sequence[slice]) -> Any:
        z, y, x = (UnitRange(part.start, part.stop) for part in parts)
        return x * y * z

    context = make_context(grid.comm.mpi, False)
    domain = regular.DomainDescriptor(context.rank(), box(grid.owned))
    whole = box([slice(0, cells) for cells in grid.shape])
    halos = regular.HaloGenerator(whole, ((1, 1),) * 3, (True,) * 3)
    pattern = regular.make_pattern(context, halos, [domain])
    exchanger = regular.make_communication_object(context)
    fields = [np.zeros(grid.local_shape) for _ in range(FIELDS)]
    wrapped = [regular.make_field_descriptor(domain, u.T, (1, 1, 1), u.T.shape) for u in fields]
    buffers = list(map(pattern, wrapped))

    def step(_kept: object = (context, pattern, wrapped)) -> None:
        exchanger.exchange(buffers).wait()

    return Exchange(fields, step)


def petsc(grid: ms.Grid, stack: ExitStack) -> Exchange:
    """A DMDA's axes are in the opposite order too, and its fields are interleaved."""
    from petsc4py import PETSc

    array = PETSc.DMDA().create(
        dof=FIELDS,
        sizes=grid.shape[::-1],
        proc_sizes=grid.dims[::-1],
        boundary_type=("periodic",) * 3,
        stencil_type="box",
        stencil_width=1,
        comm=grid.comm.mpi,
    )
    vector = array.createLocalVec()
    stack.callback(array.destroy)
    stack.callback(vector.destroy)
    cells = vector.getArray().reshape(*grid.local_shape, FIELDS)
    return Exchange(list(np.moveaxis(cells, 3, 0)), lambda: array.localToLocal(vector, vector))
