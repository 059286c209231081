"""NCCL or RCCL, opened at run time, and one of its communicators."""

import atexit
import ctypes
import socket
import sys
import threading
from concurrent import futures
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mpistream._base.errors import TransportError
from mpistream._base.native import check, ffi, lib, text_from
from mpistream._runtime.waiting import in_background

# These are the values of ncclDataType_t and ncclRedOp_t.
DTYPES = {
    "int8": 0,
    "uint8": 1,
    "int32": 2,
    "uint32": 3,
    "int64": 4,
    "uint64": 5,
    "float16": 6,
    "float32": 7,
    "float64": 8,
    "bfloat16": 9,
}
OPS = {"sum": 0, "prod": 1, "max": 2, "min": 3, "avg": 4}

MOST_CHOSEN = 16  # for each Comm, as a request's communicator takes much of a GPU's memory

_FILES = {lib.MS_CUDA: "libnccl.so.2", lib.MS_HIP: "librccl.so.1"}
_OLDEST = 21300  # Release 2.13 has ncclGetLastError.
_CALL_ENDS_WITHIN = _ENDINGS_END_WITHIN = 1.0


class _UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


_POINTER, _SIZE, _INT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_REDUCTION = _POINTER, _POINTER, _SIZE, _INT, _INT, _POINTER, _POINTER
_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "ncclGetUniqueId": (_POINTER,),
    "ncclCommInitRank": (_POINTER, _INT, _UniqueId, _INT),
    "ncclCommGetAsyncError": (_POINTER, _POINTER),
    "ncclCommDestroy": (_POINTER,),
    "ncclCommAbort": (_POINTER,),
    "ncclGetErrorString": (_INT,),
    "ncclGetLastError": (_POINTER,),
    "ncclAllReduce": _REDUCTION,
    "ncclReduceScatter": _REDUCTION,
    "ncclBroadcast": _REDUCTION,  # It has a root in place of the op.
    "ncclAllGather": (_POINTER, _POINTER, _SIZE, _INT, _POINTER, _POINTER),
}

_endings: set["futures.Future[Any]"] = set()
_is_exiting = False


@cache
def library(vendor: int) -> ctypes.CDLL:
    """Takes the one that is loaded, as by torch; or else the loader's; or else pip's."""
    name, reason = _FILES[vendor], ""
    packaged = (Path(folder, "nvidia/nccl/lib", name) for folder in sys.path)
    for path in [name, *map(str, filter(Path.exists, packaged))]:
        try:
            found = ctypes.CDLL(path)
        except OSError as error:
            reason = reason or str(error)
            continue
        found.ncclGetVersion(ctypes.byref(version := ctypes.c_int()))
        if version.value < _OLDEST:
            raise TransportError(f"{path} has version code {version.value}, but 2.13 is needed")
        for function, parameters in _PARAMETERS.items():
            getattr(found, function).argtypes = parameters
        found.ncclGetErrorString.restype = found.ncclGetLastError.restype = ctypes.c_char_p
        atexit.register(_await_endings)  # Being the later one, it runs before requests are freed.
        return found
    raise TransportError(f"{name} is not installed ({reason}); put it on LD_LIBRARY_PATH")


def is_usable(context: Any) -> bool:
    """Collective. Whether every rank has the library, and a current GPU that no other rank has."""
    own, place = np.zeros(1, "S128"), ffi.new("ms_place*")
    address = text_from(lib.ms_gpu_current, place)
    with suppress(TransportError):
        if place.vendor != lib.MS_HOST and library(place.vendor):
            own[0] = f"{address} {socket.gethostname()}".encode()
    every = np.zeros(context.size, own.dtype)
    context.begin_call()
    context.finish(context.mpi.Iallgather(own.view("u1"), every.view("u1")), "Comm()")
    return len(set(every.tolist()) - {b""}) == int(context.size)


class Communicator:
    """An ncclComm_t. Any thread may use it."""

    def __init__(self, place: tuple[int, int]) -> None:
        self._place, self._nccl = place, library(place[0])
        self._handle: int | None = None
        self._lock = threading.Lock()
        self.has_ended = False

    def new_id(self) -> bytes:
        self._check(self._nccl.ncclGetUniqueId(ctypes.byref(made := _UniqueId())), "making an id")
        return bytes(made)

    def connect(self, unique_id: bytes, rank: int, size: int) -> None:
        """Blocks until every rank has called it. It changes the thread's GPU."""
        check(lib.ms_gpu_select(self._place))
        handle, given = ctypes.c_void_p(), _UniqueId.from_buffer_copy(unique_id)
        status = self._nccl.ncclCommInitRank(ctypes.byref(handle), size, given, rank)
        self._check(status, "making a communicator")
        with self._lock:
            self._handle = handle.value
        if self.has_ended:  # The match was given up meanwhile.
            self.end(is_abrupt=True)

    def launch(self, function: str, arguments: tuple[int, ...], stream: int) -> None:
        with self._lock:
            if self._handle is None:
                raise TransportError("its NCCL communicator was aborted after a failure")
            self._check(getattr(self._nccl, function)(*arguments, self._handle, stream), function)

    def check(self) -> None:
        """Raises an error that NCCL's own threads have met, as on the network."""
        if self._lock.acquire(blocking=False):
            try:
                if self._handle is not None:
                    self._nccl.ncclCommGetAsyncError(self._handle, ctypes.byref(status := _INT()))
                    self._check(status.value, "a transfer")
            finally:
                self._lock.release()

    def end(self, is_abrupt: bool, kept: object = None) -> "futures.Future[Any]":
        """Either call may wait for peers or graphs, so a thread makes it, and holds `kept`."""
        self.has_ended = True

        def call() -> object:
            # A first launch may be stuck in connecting to a lost peer, which the abort ends.
            is_held = self._lock.acquire(timeout=_CALL_ENDS_WITHIN)
            handle, self._handle = self._handle, None
            if is_held:
                self._lock.release()
            if handle is not None:
                (self._nccl.ncclCommAbort if is_abrupt else self._nccl.ncclCommDestroy)(handle)
            return kept

        # At exit no thread may start, and nothing may block. The process's end frees it instead.
        if _is_exiting and (not is_abrupt or threading.current_thread() is threading.main_thread()):
            return in_background(lambda: None)
        _endings.add(ending := in_background(call))
        ending.add_done_callback(_endings.discard)
        return ending

    def _check(self, status: int, what: str) -> None:
        if status:
            kind, detail = self._nccl.ncclGetErrorString(status), self._nccl.ncclGetLastError(None)
            words = b": ".join(filter(None, [kind, detail])).decode(errors="replace")
            raise TransportError(f"NCCL failed in {what}: {words}")


def _await_endings() -> None:
    global _is_exiting
    _is_exiting = True
    futures.wait(list(_endings), _ENDINGS_END_WITHIN)
