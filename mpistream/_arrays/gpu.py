"""Finds the GPU's driver, and asks it where memory lies and what a stream is doing."""

import ctypes
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mpistream._base.errors import TransportError
from mpistream._base.native import address_of, check, ffi, lib, result_of, text_from

VENDOR_NAMES = {lib.MS_CUDA: "cuda", lib.MS_HIP: "hip"}
LEGACY_STREAMS, PER_THREAD_STREAM = (0, 1), 2  # the handles of the default streams


class Place(NamedTuple):
    """Where memory lies, or where a stream runs."""

    vendor: int = lib.MS_HOST
    device: int = 0

    def __str__(self) -> str:
        return "the host" if self == HOST else f"GPU {self.device}"


HOST: Place = Place()


class _ThreadState(threading.local):
    captures = 0  # the number of GPU record() blocks that this thread is inside


thread = _ThreadState()


def count(vendor: int) -> int:
    """Raises TransportError, with the remedy, if there is no such driver or no GPU."""
    devices = result_of("int*", lib.ms_gpu_count, vendor)
    _offer_packaged_compilers()
    return int(devices)


@cache
def _offer_packaged_compilers() -> None:
    """Tells the core of any NVRTC that pip has installed, where the loader does not look."""
    for folder in sys.path:
        for path in sorted(Path(folder, "nvidia").glob("*/lib/libnvrtc.so.*"), reverse=True):
            for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
                with suppress(OSError):
                    ctypes.CDLL(str(builtins))  # NVRTC asks for it by name alone
            check(lib.ms_gpu_add_compiler(bytes(path)))


@cache
def vendor() -> int:
    """Finds the GPUs' vendor. Arrays do not show it, since AMD's libraries use CUDA's names."""
    cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
    prefers_hip = (cupy and cupy.cuda.runtime.is_hip) or (torch and torch.version.hip)
    reasons = []
    for candidate in [lib.MS_HIP] if prefers_hip else VENDOR_NAMES:
        try:
            count(candidate)
        except TransportError as error:
            reasons.append(str(error))
        else:
            return int(candidate)
    raise TransportError(f"no GPU can be used: {'. Also, '.join(reasons)}")


def current() -> tuple[Place, str]:
    """Returns this thread's GPU and its PCI address; or the host, and an empty address."""
    place = ffi.new("ms_place*")
    address = text_from(lib.ms_gpu_current, place)
    return Place(place.vendor, place.device), address


def locate(address: int) -> Place:
    """An empty array has no address, and counts as on the current GPU."""
    if not address:
        return Place(vendor(), current()[0].device)
    device = result_of("int*", lib.ms_gpu_locate, vendor(), ffi.cast("void*", address))
    return Place(vendor(), device)


def intake_stream(place: Place) -> int:
    """Returns our own stream on that GPU, in which memory is prepared before any queue has it."""
    return address_of(result_of("void**", lib.ms_gpu_intake_stream, place))


def capture_id(place: Place, handle: int) -> int:
    """Returns zero unless the stream is being captured."""
    if handle in LEGACY_STREAMS:
        return 0
    number = ffi.new("uint64_t*")
    check(lib.ms_gpu_capture_id(place, ffi.cast("void*", handle), number))
    return int(number[0])
