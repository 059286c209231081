"""Makes a call that uses an array on the host wait for the queued work that may touch it."""

import math
import threading
from typing import Any

import numpy as np

from mpistream._arrays import adapters, gpu
from mpistream._arrays.adapters import is_array
from mpistream._arrays.buffers import Buffer, Span
from mpistream._base.errors import UsageError
from mpistream._base.native import address_of, ffi, lib
from mpistream._queues.kernels import Call
from mpistream._queues.reach import reach
from mpistream._queues.stream import Stream, live_streams


class _ThreadState(threading.local):
    recordings = 0


thread = _ThreadState()


def _span_of(array: Any) -> Span | None:
    """Returns None for an array on a GPU, or one whose memory we cannot find."""
    if type(array) is np.ndarray and array.dtype.kind in "iuf" and array.flags.c_contiguous:
        begin = address_of(ffi.from_buffer(array))  # many times faster than making a Buffer
        return Span(begin, begin + array.nbytes)
    return buffer.span if (buffer := Buffer.on_host(array)) else None


def _overlaps(thing: Any, span: Span | None) -> bool:
    if not is_array(thing):
        return False
    other = _span_of(thing)
    return span is other if span is None or other is None else span.overlaps(other)


def _may_touch(work: object, span: Span | None, is_thorough: bool, spared: set[int]) -> bool:
    """`spared` identifies the graphs and kernels that have been examined already."""
    if (parts := getattr(work, "_parts", None)) and id(work) not in spared:  # a graph
        spared.add(id(work))
        return any(_may_touch(part, span, is_thorough, spared) for part in parts)
    if not isinstance(work, Call):
        return False
    if (key := hash(tuple(map(id, (work.function, *work.args))))) in spared:
        return False
    spared.add(key)
    given = *work.args, *getattr(work.function, "keywords", {}).values()
    things = reach(work.function, *given) if is_thorough else given
    return things is None or any(_overlaps(thing, span) for thing in things)


def _last_use(stream: Stream, span: Span | None, is_thorough: bool, after: int = 0) -> int:
    """Returns the last ticket that may use `span`, ignoring kernels and graphs up to `after`."""
    last = 0 if span is None else int(lib.ms_queue_last_use(stream.handle, span))
    spared: set[int] = set()
    for ticket, work in reversed(stream.held()):
        if ticket <= max(last, after):
            break
        if _may_touch(work, span, is_thorough, spared):
            return int(min(ticket, stream.ticket()))
    return last


def wait_for(array: Any, call: str) -> None:
    """Raises a queue's failure if that has kept work on the array from running."""
    if not is_array(array := adapters.unwrapped(array, "the array")):
        return
    span = _span_of(array)
    for stream in live_streams():
        if span is None and stream.place != gpu.HOST:  # the user may have launched work there
            stream.wait(None, math.inf, call)
        elif stream.has_unfinished() and (last := _last_use(stream, span, is_thorough=True)):
            stream.wait(last, math.inf, call)


def wait_briefly_for(array: Any, call: str) -> None:
    """A cheaper `wait_for`, for calls made on every step. A kernel counts only if the array is
    among its arguments, and a GPU array is left to its own library's stream."""
    for stream in live_streams():
        if stream.place != gpu.HOST or not stream.has_unfinished() or not is_array(array):
            continue
        if (span := _span_of(array)) is None:
            return
        known, after = stream.spared
        stream.spared = span, stream.ticket()
        if last := _last_use(stream, span, False, after if known == span else 0):
            stream.wait(last, math.inf, call)


def refuse_in_recording(call: str) -> None:
    if thread.recordings:
        raise UsageError(f"{call} runs at once, so it cannot be part of a record() block")
