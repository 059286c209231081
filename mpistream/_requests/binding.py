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
from mpistream._base.native import c_string, check, ffi, lib
from mpistream._requests.operands import Operands
from mpistream._runtime import lifetime
from mpistream.patterns import steps
from mpistream.patterns.regions import Region, Rows, Scratch
from mpistream.patterns.steps import Kind, RegionWriter, StepTable


def _scratch_for(scratch: Scratch, like: Buffer) -> Buffer:
    like = like.as_numbers() if scratch.is_numeric else like
    return scratch_like(replace(like, shape=(scratch.cells, *like.shape[scratch.axes :])))


def _window(region: Region, array: Buffer) -> Buffer:
    """For a region of listed rows, the result has only their number."""
    if region.view is not None:
        shape, address = (
            (*region.view, *array.shape[1:]),
            array.address + region.start * array.strides[0],
        )
        array = replace(
            array, address=address, shape=shape, strides=c_strides(shape, array.itemsize)
        )
    if isinstance(region.box, Rows):
        return replace(array, shape=(len(region.box), *array.shape[1:]))
    return array.window(region.box) if region.box else array


def _reverse_bytes(table: StepTable, windows: list[Buffer]) -> None:
    """Makes each copy between the two byte orders a copy of single bytes."""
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
    """`native` is the runtime's ms_schedule, whose other `fields` may be given."""

    algorithm: str | None = None
    residual: Any = None  # of a compressor with error feedback
    comm_slot: Any = None  # for the communicator of algorithm="mpi"

    def __init__(
        self, table: StepTable, arrays: Sequence[Buffer], op: str | None = None, **fields: Any
    ) -> None:
        self.buffers = [
            *arrays,
            *(_scratch_for(one, arrays[one.like]) for one in table.scratch_arrays),
        ]
        # cffi frees what only a struct points to. The runtime copies the regions, and may later
        # read the fields.
        self._fields, self._layouts = fields, list[Any]()
        windows = [_window(region, self.buffers[region.array]) for region in table.regions]
        if any(array.as_numbers().is_swapped for array in arrays):
            _reverse_bytes(table, windows)
        regions = list(map(self._region, windows, table.regions))
        fields |= {
            "steps": ffi.from_buffer("ms_step[]", np.ascontiguousarray(table.steps)),
            "step_count": len(table.steps),
            "regions": self._keep(ffi.new("ms_region[]", regions)),
            "region_count": len(regions),
            "op": c_string(op) if op else ffi.NULL,
        }
        self.native: Any = ffi.new("ms_schedule*", fields)

    def _keep(self, thing: Any) -> Any:
        self._layouts.append(thing)
        return thing

    def _region(self, window: Buffer, region: Region) -> tuple[Any, ...]:
        axes, rows = len(window.shape), ffi.NULL
        layout = self._keep(ffi.new("int64_t[]", [*window.shape, *window.strides]))
        if isinstance(region.box, Rows):
            rows = self._keep(
                ffi.from_buffer("int64_t[]", np.ascontiguousarray(region.box.indices))
            )
        base, element = ffi.cast("void*", window.address), self._keep(c_string(window.element))
        return base, window.itemsize, axes, layout, layout + axes, rows, element

    def watchers(self, rank: int, size: int) -> list[int]:
        """The ranks to tell when this one gives the request up, besides its peers."""
        return []

    def create_request(self, context: Any, name: str, sequence: int) -> Any:
        """Returns an ms_request, which keeps the buffers alive."""
        # An empty array may have no address to tell its GPU by.
        filled = [buffer for buffer in self.buffers if buffer.length]
        places = sorted({buffer.place for buffer in filled or self.buffers[:1]})
        if len(places) > 1:
            raise UsageError(
                f"{name}: its arrays are on {places[0]} and on {places[1]}; use one place"
            )
        streams = [
            ffi.cast("void*", one) for one in {buffer.producer for buffer in filled} - {None}
        ]
        spans = [buffer.span for buffer in filled if not buffer.is_private]
        watchers = self.watchers(context.rank, context.size)
        fields = {
            "schedule": self.native,
            "name": c_string(name),
            "sequence": sequence,
            "place": places[0],
            "is_read_only": not all(buffer.is_writable for buffer in self.buffers),
            "producers": ffi.new("void*[]", streams),
            "producer_count": len(streams),
            "spans": ffi.new("ms_span[]", spans),
            "span_count": len(spans),
            "watchers": ffi.new("int[]", watchers),
            "watcher_count": len(watchers),
            "lease": lifetime.lease(self),
        }
        handle = ffi.new("ms_request**")
        check(lib.ms_request_create(context.handle, ffi.new("ms_request_spec*", fields), handle))
        self._layouts.clear()
        return handle[0]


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
            fields |= {
                "op": reduction.op,
                "divisor": reduction.divisor,
                "headroom": reduction.headroom,
            }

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
        """They lie at powers of two from this rank, so that a failure takes log2(size) hops."""
        return [(rank + 2**power) % size for power in range((size - 1).bit_length())]


# What a collective's arguments come to. The text states those that all ranks must share.
Plan = tuple[Binding, str]
