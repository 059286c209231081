"""Gives a collective what it needs: contiguous vectors that are disjoint or exactly in place."""

import sys
from dataclasses import dataclass, field
from typing import Any

from mpistream._arrays import dlpack, gpu
from mpistream._arrays.buffers import Buffer, as_buffer
from mpistream._arrays.scratch import scratch_like
from mpistream._base.errors import UsageError

NO_BUFFER = Buffer(0, (0,), (1,), 1, "uint8", is_writable=True, owner=None)


def is_same_view(a: Buffer, b: Buffer) -> bool:
    fields = ("address", "shape", "strides", "place", "is_swapped")
    return all(getattr(a, name) == getattr(b, name) for name in fields)


def nothing_like(buffer: Buffer) -> Buffer:
    """Stands for a buffer that this rank does not have."""
    return scratch_like(buffer._replace(shape=(0,)))


def check_alike(send: Buffer, recv: Buffer) -> None:
    if send.element != recv.element:
        raise UsageError(
            f"the send buffer has dtype {send.element}, but the receive buffer has {recv.element}"
        )
    if send.place != recv.place and send.length and recv.length:
        raise UsageError(
            f"the send buffer is on {send.place}, but the receive buffer is on {recv.place}"
        )


def check_same_length(send: Buffer, recv: Buffer) -> None:
    if send.length != recv.length:
        raise UsageError(
            f"the send buffer has {send.length} elements, but the receive buffer has {recv.length}"
        )


def is_mpis_in_place(send: object) -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is not None and send is mpi.IN_PLACE


def pair(send: Any, recv: Any, *, reduces: bool = False) -> tuple[Buffer, Buffer]:
    source = as_buffer(recv if is_mpis_in_place(send) else send, "the send buffer", writable=False)
    target = as_buffer(recv, "the receive buffer", writable=True)
    if reduces:
        source, target = source.as_numbers(), target.as_numbers()
    check_alike(source, target)
    return source, target


@dataclass
class Operands:
    """`input` and `output` begin as the user's buffers, and may be replaced by private copies."""

    input: Buffer
    output: Buffer
    is_in_place: bool = False
    # These are copies, as (target, source), that run before and after the schedule.
    before: list[tuple[Buffer, Buffer]] = field(default_factory=list)
    finishing: list[tuple[Buffer, Buffer]] = field(default_factory=list)  # comes before `after`
    after: list[tuple[Buffer, Buffer]] = field(default_factory=list)

    @property
    def place(self) -> gpu.Place:
        return (self.output if self.output.length else self.input).place

    def stage_input(self) -> None:
        packed = scratch_like(self.input)
        self.before.append((packed, self.input))
        self.input = packed

    def stage_output(self, *, is_read: bool = False, is_written: bool = True) -> None:
        """Stages the output. `is_read` copies it in first, to keep the elements left unwritten."""
        packed = scratch_like(self.output)
        if is_read:
            self.before.append((packed, self.output))
        if is_written:
            self.after.append((self.output, packed))
        self.output = packed

    def pack(self, *, keeps_output: bool = False) -> None:
        """Makes both contiguous."""
        if not self.input.is_contiguous:
            self.stage_input()
        if not self.output.is_contiguous:
            self.stage_output(is_read=keeps_output)

    def align(self) -> None:
        """Makes the elements of both aligned."""
        if self.input.address % self.input.itemsize:
            self.stage_input()
        if self.output.address % self.output.itemsize:
            self.stage_output()

    def separate(self) -> None:
        """Makes contiguous operands disjoint, by staging the smaller."""
        if not self.input.span.overlaps(self.output.span):
            return
        if self.input.length <= self.output.length:
            self.stage_input()
        else:
            self.stage_output()


def of_whole_vectors(send: Buffer, recv: Buffer) -> Operands:
    """Prepares an all-reduce. If both buffers need a private copy, they share one."""
    operands = Operands(send, recv)
    if not recv.is_contiguous:
        operands.stage_output()
        if not send.is_contiguous:
            strides = dlpack.c_strides(send.shape, send.itemsize)
            operands.input = operands.output._replace(shape=send.shape, strides=strides)
            operands.before.append((operands.input, send))
    elif not send.is_contiguous:
        operands.stage_input()
    operands.is_in_place = operands.input.address == operands.output.address
    if not operands.is_in_place:
        operands.separate()
    return operands


def of_block_and_vector(send: Buffer, recv: Buffer, block: slice, gathers: bool) -> Operands:
    """Prepares an all-gather or a reduce-scatter. The same array, given twice, means in place."""
    operands = Operands(send, recv)
    if is_same_view(send, recv):
        if not recv.is_contiguous:
            operands.stage_output(is_read=True)
        vector = operands.output
        views = (vector.run(block), vector)
        operands.input, operands.output = views if gathers else views[::-1]
    operands.pack()
    part, vector = (operands.input, operands.output)[:: 1 if gathers else -1]
    operands.is_in_place = part.address == vector.run(block).address
    if not operands.is_in_place:
        operands.separate()
    return operands


def of_vector_and_its_head(vector: Buffer, length: int) -> Operands:
    """Prepares a reduce-scatter under MPI.IN_PLACE, which puts each rank's block at the front."""
    operands = Operands(vector, vector)
    if not vector.is_contiguous:
        operands.stage_output(is_read=True)
    operands.input = whole = operands.output
    operands.output = head = scratch_like(whole.run(slice(0, length)))
    operands.finishing.append((whole.run(slice(0, length)), head))
    return operands


def apart(source: Buffer, target: Buffer, keeps_output: bool) -> Operands:
    """Prepares disjoint operands, for a schedule that cannot work in place."""
    operands = Operands(source, target)
    operands.pack(keeps_output=keeps_output)
    if operands.input.span.overlaps(operands.output.span):
        operands.stage_input()
    return operands
