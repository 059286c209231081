"""Binds a table of steps to memory, and hands it to the runtime as a request."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from mpistream._arrays.buffers import Buffer
from mpistream._arrays.dlpack import c_strides
from mpistream._arrays.reductions import Reduction
from mpistream._arrays.scratch import scratch_like
from mpistream._base.errors import UsageError
from mpistream._base.native import c_string, ffi, lib, result_of
from mpistream._requests.operands import Operands
from mpistream._runtime import lifetime
from mpistream.patterns import steps
from mpistream.patterns.regions import Region, Rows, Scratch
from mpistream.patterns.steps import Kind, RegionWriter, StepTable

_NOBODY = ffi.new("int[]", 0)
_NO_STREAMS = ffi.new("void*[]", 0)


@lru_cache(maxsize=64)
def _at_powers_of_two(rank: int, size: int) -> Any:
    """With these watchers, a failure reaches all ranks in log2(size) hops."""
    return ffi.new("int[]", [(rank + 2**power) % size for power in range((size - 1).bit_length())])


def _scratch_for(scratch: Scratch, like: Buffer) -> Buffer:
    like = like.as_numbers() if scratch.is_numeric else like
    return scratch_like(like._replace(shape=(scratch.cells, *like.shape[scratch.axes :])))


def _window(region: Region, array: Buffer) -> Buffer:
    """Returns the region's layout. For listed rows, only their number is reflected in it."""
    if region.view is not None:
        shape = (*region.view, *array.shape[1:])
        address = array.address + region.start * array.strides[0]
        array = array._replace(
            address=address, shape=shape, strides=c_strides(shape, array.itemsize)
        )
    if isinstance(region.box, Rows):
        return array._replace(shape=(len(region.box), *array.shape[1:]))
    return array.window(region.box) if region.box else array


def _reverse_bytes(table: StepTable, windows: list[Buffer]) -> None:
    """Rewrites each copy between opposite byte orders as a copy of bytes in reversed order."""
    for kind, buffer, *pair in table.steps[["kind", "source_buffer", "target", "source"]].tolist():
        if kind != Kind.COPY or buffer != steps.Buffer.REGION:
            continue
        ends = [windows[number] for number in pair]
        ends = ends if ends[0].element == ends[1].element else [end.as_numbers() for end in ends]
        if ends[0].is_swapped != ends[1].is_swapped:
            has_rows = any(isinstance(table.regions[number].box, Rows) for number in pair)
            for number, end in zip(pair, ends, strict=True):
                windows[number] = end.as_bytes(axis=int(has_rows))


class Binding:
    """A table of steps bound to arrays. `native` is its ms_schedule, which `fields` adds to."""

    algorithm: str | None = None
    residual: Any = None  # set if a compressor uses error feedback
    may_repeat = False  # it has no state, so several requests may share it
    owners: object = None  # if it is shared, the arrays of the next request
    vote = False  # goes with the statement, and the ranks learn whether any has set it
    space = 0  # requests pair only within a space
    partitions, is_send = 0, False  # of a partitioned request
    _spec: tuple[Any, object] | None = None
    comm_slot: Any = None  # receives the communicator, with algorithm="mpi"

    def __init__(
        self, table: StepTable, arrays: Sequence[Buffer], op: str | None = None, **fields: Any
    ) -> None:
        self.buffers = list(arrays)
        # A struct does not keep alive what it points to. The runtime copies the regions when it
        # makes the request, but may read the other fields later.
        self._fields = fields
        self._layouts: list[Any] = []
        self._indices: list[Any] = []  # which the request reads in place, for as long as it lives
        fields["steps"] = ffi.from_buffer("ms_step[]", np.ascontiguousarray(table.steps))
        fields["step_count"] = len(table.steps)
        if op:
            fields["op"] = c_string(op)
        self.native: Any = ffi.new("ms_schedule*", fields)
        if table.regions:
            self._bind_regions(table, arrays)

    def _bind_regions(self, table: StepTable, arrays: Sequence[Buffer]) -> None:
        self.buffers += [_scratch_for(one, arrays[one.like]) for one in table.scratch_arrays]
        windows = [_window(region, self.buffers[region.array]) for region in table.regions]
        if any(array.as_numbers().is_swapped for array in arrays):
            _reverse_bytes(table, windows)
        regions = ffi.new("ms_region[]", list(map(self._region, windows, table.regions)))
        self._layouts.append(regions)
        self.native.regions, self.native.region_count = regions, len(regions)

    def _region(self, window: Buffer, region: Region) -> tuple[Any, ...]:
        axes, rows = len(window.shape), ffi.NULL
        layout = ffi.new("int64_t[]", [*window.shape, *window.strides])
        if isinstance(region.box, Rows):
            rows = ffi.from_buffer("int64_t[]", np.ascontiguousarray(region.box.indices))
            self._indices.append(rows)
        base, element = ffi.cast("void*", window.address), c_string(window.element)
        self._layouts += layout, element
        return base, window.itemsize, axes, layout, layout + axes, rows, element

    def watchers(self, rank: int, size: int) -> Any:
        """Returns the ranks, besides its peers, to tell when this rank gives the request up."""
        return _NOBODY

    def create_request(self, context: Any, name: str, sequence: int) -> Any:
        """Returns an ms_request, which keeps the buffers alive."""
        if self._spec is None:
            self._spec = self._specify(context, name)
        spec = self._spec[0]
        spec.sequence, spec.lease = sequence, lifetime.lease((self, self.owners))
        self.owners = None
        handle = result_of("ms_request**", lib.ms_request_create, context.handle, spec)
        if self._layouts:
            self._layouts.clear()
            self.native.regions, self.native.region_count = ffi.NULL, 0
        return handle

    def _specify(self, context: Any, name: str) -> tuple[Any, object]:
        """Returns an ms_request_spec, and what it points to."""
        # An empty array may have no address, and then its GPU is unknown.
        filled = [buffer for buffer in self.buffers if 0 not in buffer.shape]
        place, is_read_only, producers, spans = (filled or self.buffers)[0].place, False, set(), []
        for buffer in filled:
            if buffer.place != place:
                first, second = sorted([place, buffer.place])
                raise UsageError(
                    f"{name}: its arrays are on {first} and on {second}; use one place"
                )
            if buffer.producer is not None:
                producers.add(ffi.cast("void*", buffer.producer))
            if not buffer.is_private:
                spans.append(buffer.span)
            is_read_only |= not buffer.is_writable
        watchers = self.watchers(context.rank, context.size)
        fields = {
            "schedule": self.native,
            "name": c_string(name),
            "space": self.space,
            "place": place,
            "is_read_only": is_read_only,
            "producers": ffi.new("void*[]", list(producers)) if producers else _NO_STREAMS,
            "producer_count": len(producers),
            "spans": ffi.new("ms_span[]", spans),
            "span_count": len(spans),
            "watchers": watchers,
            "watcher_count": len(watchers),
            "partitions": self.partitions,
            "is_send": self.is_send,
        }
        return ffi.new("ms_request_spec*", fields), fields


class VectorBinding(Binding):
    """Binds a collective on one-dimensional vectors, with the copies that its operands need.

    Those copies take round 0 and the last rounds, so each of the table's rounds is one later. With
    `in_bytes`, the table counts bytes and not elements.
    """

    def __init__(
        self,
        table: StepTable,
        operands: Operands,
        *,
        algorithm: str | None = None,
        reduction: Reduction | None = None,
        in_bytes: bool = False,
        **fields: Any,
    ) -> None:
        self.algorithm = algorithm
        source, model = operands.input, operands.output
        itemsize = 1 if in_bytes else model.itemsize
        wide_size = itemsize * (reduction.widening if reduction else 1)
        arrays, addresses = [source, model], [ffi.NULL] * 5
        for index, length, size in ((3, table.scratch, itemsize), (4, table.wide, wide_size)):
            if length:
                room = model._replace(shape=(length,), itemsize=size, place=operands.place)
                arrays.append(scratch_like(room))
                addresses[index] = ffi.cast("void*", arrays[-1].address)
        addresses[1:3] = ffi.cast("void*", source.address), ffi.cast("void*", model.address)
        scale = model.itemsize // itemsize
        fields["buffers"] = addresses
        fields["lengths"] = [
            0,
            source.length * scale,
            model.length * scale,
            table.scratch,
            table.wide,
        ]
        fields["itemsize"], fields["wide_itemsize"] = itemsize, wide_size
        fields["element"] = c_string("uint8" if in_bytes else model.element)
        if reduction:
            fields.update(op=reduction.op, divisor=reduction.divisor, headroom=reduction.headroom)

        table, copies = table.a_round_later, (operands.before, operands.finishing, operands.after)
        if any(copies):
            writer = RegionWriter()
            for when, pairs in zip((0, 2**32 - 2, 2**32 - 1), copies, strict=True):
                for pair in pairs:
                    writer.copy(when, Region(len(arrays)), Region(len(arrays) + 1))
                    arrays += pair
            around = writer.finish()
            table = replace(
                around, steps=np.insert(around.steps, len(operands.before), table.steps)
            )
        super().__init__(table, arrays, **fields)

    def add_codings(self, codings: Sequence[dict[str, Any]]) -> None:
        """Takes the fields of each ms_coding. Its round is numbered as the table's are."""
        later = [coding | {"round": coding["round"] + 1} for coding in codings]
        self.native.codings = self._fields["codings"] = ffi.new("ms_coding[]", later)
        self.native.coding_count = len(later)

    def watchers(self, rank: int, size: int) -> Any:
        return _at_powers_of_two(rank, size)


# A collective's binding, and a statement of the arguments that all ranks must agree on.
Plan = tuple[Binding, str]
