"""Binds a table of steps to memory, and hands it to the runtime as a request."""

from collections.abc import Sequence
from dataclasses import replace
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


def _scratch_for(scratch: Scratch, like: Buffer) -> Buffer:
    like = like.as_numbers() if scratch.is_numeric else like
    return scratch_like(replace(like, shape=(scratch.cells, *like.shape[scratch.axes :])))


def _window(region: Region, array: Buffer) -> Buffer:
    """Returns the region's layout. For listed rows, only their number is reflected in it."""
    if region.view is not None:
        shape = (*region.view, *array.shape[1:])
        address = array.address + region.start * array.strides[0]
        array = replace(
            array, address=address, shape=shape, strides=c_strides(shape, array.itemsize)
        )
    if isinstance(region.box, Rows):
        return replace(array, shape=(len(region.box), *array.shape[1:]))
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
    vote = False  # goes with the statement, and the ranks learn whether any has set it
    space = 0  # requests pair only within a space
    comm_slot: Any = None  # receives the communicator, with algorithm="mpi"

    def __init__(
        self, table: StepTable, arrays: Sequence[Buffer], op: str | None = None, **fields: Any
    ) -> None:
        self.buffers = [
            *arrays,
            *(_scratch_for(one, arrays[one.like]) for one in table.scratch_arrays),
        ]
        # A struct does not keep alive what it points to. The runtime copies the regions when it
        # makes the request, but may read the other fields later.
        self._fields, self._layouts = fields, list[Any]()
        windows = [_window(region, self.buffers[region.array]) for region in table.regions]
        if any(array.as_numbers().is_swapped for array in arrays):
            _reverse_bytes(table, windows)
        regions = list(map(self._region, windows, table.regions))
        fields |= {
            "steps": ffi.from_buffer("ms_step[]", np.ascontiguousarray(table.steps)),
            "step_count": len(table.steps),
            "regions": ffi.new("ms_region[]", regions),
            "region_count": len(regions),
            "op": c_string(op) if op else ffi.NULL,
        }
        self.native: Any = ffi.new("ms_schedule*", fields)

    def _region(self, window: Buffer, region: Region) -> tuple[Any, ...]:
        axes, rows = len(window.shape), ffi.NULL
        layout = ffi.new("int64_t[]", [*window.shape, *window.strides])
        if isinstance(region.box, Rows):
            rows = ffi.from_buffer("int64_t[]", np.ascontiguousarray(region.box.indices))
        base, element = ffi.cast("void*", window.address), c_string(window.element)
        self._layouts += layout, rows, element
        return base, window.itemsize, axes, layout, layout + axes, rows, element

    def watchers(self, rank: int, size: int) -> list[int]:
        """Returns the ranks, besides its peers, to tell when this rank gives the request up."""
        return []

    def create_request(self, context: Any, name: str, sequence: int) -> Any:
        """Returns an ms_request, which keeps the buffers alive."""
        # An empty array may have no address, and then its GPU is unknown.
        filled = [buffer for buffer in self.buffers if buffer.length]
        places = sorted({buffer.place for buffer in filled or self.buffers[:1]})
        if len(places) > 1:
            raise UsageError(
                f"{name}: its arrays are on {places[0]} and on {places[1]}; use one place"
            )
        producers = {buffer.producer for buffer in filled} - {None}
        spans = [buffer.span for buffer in filled if not buffer.is_private]
        watchers = self.watchers(context.rank, context.size)
        fields = {
            "schedule": self.native,
            "name": c_string(name),
            "sequence": sequence,
            "space": self.space,
            "place": places[0],
            "is_read_only": not all(buffer.is_writable for buffer in self.buffers),
            "producers": ffi.new("void*[]", [ffi.cast("void*", one) for one in producers]),
            "producer_count": len(producers),
            "spans": ffi.new("ms_span[]", spans),
            "span_count": len(spans),
            "watchers": ffi.new("int[]", watchers),
            "watcher_count": len(watchers),
            "lease": lifetime.lease(self),
        }
        spec = ffi.new("ms_request_spec*", fields)
        handle = result_of("ms_request**", lib.ms_request_create, context.handle, spec)
        self._layouts.clear()
        self.native.regions, self.native.region_count = ffi.NULL, 0
        del self._fields["regions"]
        return handle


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
        model = replace(operands.output, place=operands.place)
        itemsize = 1 if in_bytes else model.itemsize
        wide_size = itemsize * (reduction.widening if reduction else 1)
        arrays = [
            operands.input,
            operands.output,
            scratch_like(replace(model, shape=(table.scratch,), itemsize=itemsize)),
            scratch_like(replace(model, shape=(table.wide,), itemsize=wide_size)),
        ]
        lengths = [array.length * model.itemsize // itemsize for array in arrays[:2]]
        fields |= {
            "buffers": [ffi.NULL, *(ffi.cast("void*", array.address) for array in arrays)],
            "lengths": [0, *lengths, table.scratch, table.wide],
            "itemsize": itemsize,
            "element": c_string("uint8" if in_bytes else model.element),
            "wide_itemsize": wide_size,
        }
        if reduction:
            fields.update(op=reduction.op, divisor=reduction.divisor, headroom=reduction.headroom)

        writer, copies = RegionWriter(), (operands.before, operands.finishing, operands.after)
        for when, pairs in zip((0, 2**32 - 2, 2**32 - 1), copies, strict=True):
            for pair in pairs:
                writer.copy(when, Region(len(arrays)), Region(len(arrays) + 1))
                arrays += pair
        around, own = writer.finish(), table.steps.copy()
        own["round"] += 1
        rows = np.insert(around.steps, len(operands.before), own) if any(copies) else own
        super().__init__(replace(around, steps=rows), arrays, **fields)

    def watchers(self, rank: int, size: int) -> list[int]:
        """Their distances are powers of two, so a failure reaches all ranks in log2(size) hops."""
        return [(rank + 2**power) % size for power in range((size - 1).bit_length())]


# A collective's binding, and a statement of the arguments that all ranks must agree on.
Plan = tuple[Binding, str]
