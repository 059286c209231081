"""Catches array code in a host queue's record() block, which would run once and not be replayed.

Writes to an array cannot be intercepted. So the arrays that the block names, and those of
requests and kernels, are compared before and after.
"""

import dis
import time
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from types import FrameType
from typing import Any

import numpy as np

from mpistream._arrays import adapters, gpu
from mpistream._arrays.adapters import is_array
from mpistream._arrays.buffers import Buffer
from mpistream._base.errors import UsageError
from mpistream._base.native import lib
from mpistream._queues.stream import live_streams

_MOST_BYTES = 64 << 20  # read from all arrays together; one over its share is sampled
_MOST_ITEMS = 64  # searched in each list or dictionary
_PATIENCE_SECONDS = 1.0


def _names_in_block(frame: FrameType) -> set[str]:
    """Returns the names that the next `with` block loads. The exception table gives its end."""
    code = dis.Bytecode(frame.f_code)
    ahead = [entry for entry in code.exception_entries if entry.start > frame.f_lasti]  # type: ignore[attr-defined]
    end = max((entry.end for entry in ahead if entry.target == ahead[0].target), default=0)
    names: set[str] = set()
    for step in code:
        if frame.f_lasti < step.offset < end and step.opname.startswith("LOAD"):
            given = step.argval if isinstance(step.argval, tuple) else [step.argval]
            names.update(name for name in given if isinstance(name, str))
    return names


def _arrays_under(name: str, thing: Any, names: set[str], depth: int) -> Iterator[tuple[str, Any]]:
    thing = adapters.library_of(thing).peek(thing)
    if is_array(thing):
        yield name, thing
        return
    parts: Iterable[tuple[str, Any]] = ()
    if isinstance(thing, list | tuple | dict):
        items = thing.items() if isinstance(thing, dict) else enumerate(thing)
        parts = ((f"{name}[{key!r}]", item) for key, item in islice(items, _MOST_ITEMS))
    elif attributes := getattr(thing, "__dict__", None):
        parts = ((f"{name}.{key}", attributes[key]) for key in names & attributes.keys())
    for part in parts if depth > 0 else ():
        yield from _arrays_under(*part, names, depth - 1)


def _tickets() -> dict[object, int] | None:
    """Returns None while a queue has work, which may be changing any array."""
    live = live_streams()
    tickets: dict[object, int] = {stream: stream.ticket() for stream in live if stream.ticket()}
    return tickets if all(stream.is_idle() for stream in live) else None


def _await_quiet() -> dict[object, int] | None:
    """Waits only briefly for the queues, since one may depend on work that is not enqueued yet."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for stream in live_streams():
        if not stream.is_idle():
            lib.ms_queue_await(stream.handle, stream.ticket(), max(0, deadline - time.monotonic()))
    return _tickets()


def _sample(buffer: Buffer, most_bytes: int) -> int:
    values = buffer.as_numpy()
    while values.nbytes > most_bytes and values.size > 1:
        axis = int(np.argmax(values.shape))
        step = min(values.shape[axis], values.nbytes // most_bytes + 1)
        values = values[(slice(None),) * axis + (slice(None, None, step),)]
    return zlib.crc32(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)


class ChangeDetector:
    def __init__(
        self, frame: FrameType, requests: Iterable[tuple[str, list[Buffer], bool]]
    ) -> None:
        """Each request is its name, its buffers, and whether a peer may write them at any time."""
        self._tickets = _await_quiet()
        self._watched: dict[object, tuple[str, Buffer, int]] = {}
        if self._tickets is None:
            return
        requests = list(requests)
        self._open_to_peers = [
            one.span for _, buffers, is_open in requests if is_open for one in buffers
        ]
        names, variables = _names_in_block(frame), frame.f_globals | dict(frame.f_locals)
        named = [
            (f"`{path}`", buffer)
            for name in sorted(names & variables.keys())
            for path, array in _arrays_under(name, variables[name], names, depth=3)
            if (buffer := Buffer.on_host(array))
        ]
        named += [
            (f"a buffer of the {name}", buffer)
            for name, buffers, _ in requests
            for buffer in buffers
            if buffer.place == gpu.HOST
        ]
        self._share = max(_MOST_BYTES // (len(named) + 1), 4096)
        for name, buffer in named:
            self._watch(name, buffer)

    def watch_arguments(self, args: Iterable[Any]) -> None:
        for array in args if self._tickets is not None else ():
            if is_array(array) and (buffer := Buffer.on_host(array)):
                self._watch("a kernel's argument", buffer)

    def check(self) -> None:
        if self._tickets is None or _tickets() != self._tickets:
            return
        for name, buffer, sample in self._watched.values():
            if not buffer.has_moved() and _sample(buffer, self._share) != sample:
                raise UsageError(
                    f"{name} was changed inside record(). On a host queue that happens once, and "
                    "is not replayed: pass the work to queue.enqueue_kernel, which is right on "
                    "every queue, or do it before the block"
                )

    def _watch(self, name: str, buffer: Buffer) -> None:
        key, span = (buffer.address, buffer.shape, buffer.strides), buffer.span
        is_new = key not in self._watched and buffer.length and buffer.is_writable
        if not is_new or buffer.has_moved():
            return
        if not any(span.overlaps(other) for other in self._open_to_peers):
            self._watched[key] = name, buffer, _sample(buffer, self._share)
