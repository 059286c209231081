"""Binds a compressed all-reduce to its buffers."""

from typing import TYPE_CHECKING, Any

from mpistream import compression
from mpistream._arrays import gpu
from mpistream._arrays.buffers import Buffer, as_buffer
from mpistream._arrays.scratch import scratch_like
from mpistream._base.errors import UsageError
from mpistream._base.native import ffi, lib
from mpistream._requests import residual
from mpistream._requests.binding import VectorBinding
from mpistream._requests.operands import Operands
from mpistream.patterns.collectives import compressed
from mpistream.patterns.collectives.compressed import BLOCK, Coding

if TYPE_CHECKING:
    from mpistream._runtime.context import Context

# Each compressor's codec in the core, and the bytes of a block (native/base/codec/dense.hpp).
_CODECS: dict[type, tuple[int, int]] = {
    compression.Float16: (lib.MS_CODEC_FLOAT16, 4 + 2 * BLOCK),
    compression.BFloat16: (lib.MS_CODEC_BFLOAT16, 2 * BLOCK),
    compression.Int8: (lib.MS_CODEC_INT8, 4 + BLOCK),
    compression.OneBit: (lib.MS_CODEC_ONE_BIT, 8 + BLOCK // 8),
    compression.TopK: (lib.MS_CODEC_TOP_K, 0),
}
REALS = ("float32", "float64", "float16", "bfloat16")
_LONGEST_TOP_K = 2**32 - 1


def real_of(buffer: Buffer) -> int:
    """Returns the buffer's ms_real."""
    return int(getattr(lib, f"MS_REAL_{buffer.element.upper()}"))


def check(compressor: object, buffer: Buffer, op: str, algorithm: str) -> None:
    if type(compressor) not in _CODECS:
        names = ", ".join(kind.__name__ for kind in _CODECS)
        raise UsageError(
            f"compressor must be None or an instance of one of ms.compression's {names}, "
            f"not {compressor!r}"
        )
    if buffer.element not in REALS:
        raise UsageError(f"cannot compress {buffer.element}: use one of {', '.join(REALS)}")
    if op not in ("sum", "avg"):
        raise UsageError(f"with a compressor, op must be 'sum' or 'avg', not {op!r}")
    if algorithm == "mpi":
        raise UsageError("algorithm='mpi' cannot be used: the MPI library takes no compressor")
    if algorithm == "nccl":
        raise UsageError("algorithm='nccl' cannot be used: NCCL takes no compressor")
    if isinstance(compressor, compression.TopK) and buffer.length > _LONGEST_TOP_K:
        raise UsageError(f"top-k takes at most {_LONGEST_TOP_K} elements, not {buffer.length}")


class CompressedBinding(VectorBinding):
    """The table of steps moves encoded bytes. Only the codings touch the user's vectors."""

    def __init__(
        self,
        context: "Context",
        compressor: compression.Compressor,
        vectors: Operands,
        *,
        like: Any,
        op: str,
        algorithm: str,
    ) -> None:
        topology, rank, length = context.topology, context.rank, vectors.output.length
        self._vectors, self._kept = vectors, 0
        self._codec, block_bytes = _CODECS[type(compressor)]
        self._divisor = topology.size if op == "avg" else 1
        self._is_average = op == "avg"
        self._scale = 0.5 ** (2 * topology.size - 1).bit_length()  # each rank adds a residual too
        workspace = 0
        if isinstance(compressor, compression.TopK):
            self._kept = min(length, max(1, round(compressor.fraction * length)))
            on_gpu = vectors.place != gpu.HOST
            if algorithm == "auto":
                call = compressed.gather_of_top(length, self._kept, topology.size)
                algorithm = context.dispatcher.choose(call, topology, on_gpu, may_use_mpi=False)
            passes = lib.MS_SELECTION_PASSES if on_gpu else 1
            plan = compressed.sparse(length, self._kept, passes, algorithm, topology, rank)
            if length:
                workspace = lib.ms_selection_workspace(vectors.place, length, self._kept)
        else:
            # A value is encoded again at every hop, and this algorithm has the fewest hops.
            algorithm = "hierarchical-recursive" if algorithm == "auto" else algorithm
            plan = compressed.dense(length, block_bytes, algorithm, topology, rank)

        encoded = self._bytes(plan.encoded_bytes)
        # No message reads the input. It is bound only for MPISTREAM_CHECK, unless it is in place.
        watched = encoded
        if not vectors.is_in_place:
            watched = vectors.input._replace(
                shape=(vectors.input.nbytes,), strides=(1,), itemsize=1
            )
        super().__init__(
            plan.schedule,
            Operands(watched, encoded, before=vectors.before, after=vectors.after),
            algorithm=algorithm,
            is_synchronizing=length > 0,
        )
        self._workspace, self._sums = self._bytes(workspace), self._bytes(4 * len(plan.sums))
        self._first_sum, self._residual_address = plan.sums.start, 0
        self.buffers += [vectors.input, vectors.output, self._workspace, self._sums]
        if compressor.error_feedback:
            self.residual = residual.zeros(
                length, like, vectors.output._replace(place=vectors.place)
            )
            self.buffers.append(as_buffer(self.residual, "the residual", writable=True))
            self._residual_address = self.buffers[-1].address
        self.add_codings(list(map(self._lower, plan.codings)))

    def _bytes(self, count: int) -> Buffer:
        model, place = self._vectors.output, self._vectors.place
        return scratch_like(
            model._replace(shape=(count,), itemsize=1, element="uint8", place=place)
        )

    def _vector(self, name: str | None, first: int) -> tuple[int, int]:
        """Returns the address of one of the vector's elements, and their type."""
        if name is None:
            return 0, 0
        if name == "sums":
            return self._sums.address + 4 * (first - self._first_sum), lib.MS_REAL_FLOAT32
        vector: Buffer = getattr(self._vectors, name)
        return vector.address + first * vector.itemsize, real_of(vector)

    def _lower(self, step: Coding) -> dict[str, Any]:
        first, buffers = step.elements.start, self.native.buffers
        source, input_type = self._vector(step.reads, first)
        target, output_type = self._vector(step.writes, first)
        fields = {
            "round": step.round,
            "codec": self._codec,
            "count": len(step.elements),
            "input": ffi.cast("void*", source),
            "input_type": input_type,
            "arrivals": ffi.cast("char*", buffers[step.arrivals.buffer]) + step.arrivals.offset,
            "arrival_bytes": step.arrival_bytes,
            "arrival_count": step.arrival_count,
            "divisor": self._divisor if step.is_final else 1,
            "output": ffi.cast("void*", target),
            "output_type": output_type,
            "scale": self._scale,
            "is_input_scaled": step.reads == "sums",
            "is_output_scaled": step.writes == "sums",
            "is_average": self._is_average,
            "kept": self._kept,
            "pass": step.selection_pass,
            "workspace": ffi.cast("void*", self._workspace.address),
        }
        if step.encodes_at is not None:
            fields["encoded"] = ffi.cast("char*", buffers[lib.MS_OUTPUT]) + step.encodes_at
            if self._residual_address:
                fields["residual"] = ffi.cast("float*", self._residual_address) + first
        return fields
