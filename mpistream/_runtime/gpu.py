"""Finds the GPU's driver, and chooses a rank's GPU."""

import ctypes
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mpistream._base.errors import TransportError
from mpistream._base.native import address_of, check, ffi, lib, text_of

if TYPE_CHECKING:
    from mpi4py import MPI

    from mpistream._api.comm import Comm

VENDOR_NAMES = {lib.MS_CUDA: "cuda", lib.MS_HIP: "hip"}


class Place(NamedTuple):
    """Where memory lies, or where a stream runs."""

    vendor: int = lib.MS_HOST
    device: int = 0

    def __str__(self) -> str:
        return "the host" if self == HOST else f"GPU {self.device}"


HOST: Place = Place()


class _ThreadState(threading.local):
    captures = 0  # record() blocks on a GPU that the thread is inside


thread = _ThreadState()


def count(vendor: int) -> int:
    """Raises TransportError, with the remedy, if there is no such driver or no GPU."""
    devices = ffi.new("int*")
    check(lib.ms_gpu_count(vendor, devices))
    _offer_packaged_compilers()
    return int(devices[0])


@cache
def _offer_packaged_compilers() -> None:
    """pip puts NVRTC where the loader does not look."""
    for folder in sys.path:
        for path in sorted(Path(folder, "nvidia").glob("*/lib/libnvrtc.so.*"), reverse=True):
            for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
                with suppress(OSError):
                    ctypes.CDLL(str(builtins))  # NVRTC asks for it by name alone
            check(lib.ms_gpu_add_compiler(bytes(path)))


@cache
def vendor() -> int:
    """The vendor of this process's GPUs. AMD's libraries use CUDA's protocols and names."""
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


def _current() -> tuple[Place, str]:
    place, pci_address = ffi.new("ms_place*"), ffi.new("char**")
    check(lib.ms_gpu_current(place, pci_address))
    return Place(place.vendor, place.device), text_of(pci_address[0])


def current_place() -> Place:
    return _current()[0]


def current_pci_address() -> str:
    """Of the GPU that this thread is using, or empty."""
    return _current()[1]


def locate(address: int) -> Place:
    """An empty array has no address, and counts as on the current GPU."""
    if not address:
        return Place(vendor(), _current()[0].device)
    device = ffi.new("int*")
    check(lib.ms_gpu_locate(vendor(), ffi.cast("void*", address), device))
    return Place(vendor(), device[0])


def intake_stream(place: Place) -> int:
    stream = ffi.new("void**")
    check(lib.ms_gpu_intake_stream(place, stream))
    return address_of(stream[0])


def _make_current(device: int) -> None:
    check(lib.ms_gpu_select(Place(vendor(), device)))
    if cupy := sys.modules.get("cupy"):
        cupy.cuda.Device(device).use()
    torch: Any = sys.modules.get("torch")
    if torch and torch.cuda.is_available():
        torch.cuda.set_device(device)
    if numba_cuda := sys.modules.get("numba.cuda"):
        numba_cuda.select_device(device)


def select_gpu(comm: "Comm | MPI.Intracomm | None" = None) -> int:
    """Give this rank a GPU by its rank on its node, make it current, and return its number.

    It is collective on `comm`, the world by default. Import CuPy, torch or numba.cuda first, and
    call it before making a Comm, so that the Comm takes the NIC nearest to that GPU.
    """
    from mpistream._runtime import nodes
    from mpistream._runtime.mpi import MPI

    parent: Any = MPI.COMM_WORLD if comm is None else getattr(comm, "mpi", comm)
    device = nodes.local_rank(parent, "select_gpu") % count(vendor())
    _make_current(device)
    return device
