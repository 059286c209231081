"""Writes and reads a grid's field as one .npy file, through MPI-IO."""

import ctypes
import errno
import io
import math
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from mpistream._api.grid_io import Blocks
from mpistream._arrays import adapters
from mpistream._arrays.library import Array
from mpistream._base import files, npy
from mpistream._base.errors import UsageError

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.context import Context

T = TypeVar("T")

# A rank moves this much in one call, so that the time-out measures progress and not the whole.
_CHUNK_BYTES = 64 << 20


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise UsageError(f"path must be a file's name, not {type(path).__name__}")
    return Path(os.fsdecode(path))


@contextmanager
def _name_for_mpi(path: Path) -> Iterator[str]:
    """MPI takes what comes before a colon for the type of the file system."""
    if ":" not in str(path):
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, "array.npy")).symlink_to(path.absolute())
        yield str(link)


class _File:
    """One save or load. Each of its steps ends on all ranks, or raises on all."""

    def __init__(self, blocks: Blocks, path: Path, writes: bool) -> None:
        self._context: Context = blocks.context
        self._decomposition, self._writes = blocks.decomposition, writes
        self._call = "save" if writes else "load"
        self._failure = f"cannot {'write' if writes else 'read'} {path}"

    @contextmanager
    def step(self) -> Iterator[None]:
        from mpistream._runtime.mpi import MPI

        with self._context.agreeing(self._call):
            try:
                yield
            except (OSError, MPI.Exception) as error:
                if isinstance(error, TimeoutError):
                    raise
                cause = getattr(error, "strerror", None) or str(error).splitlines()[-1]
                raise UsageError(f"{self._failure}: {cause}") from None

    def transfer(self, path: Path, header: npy.Header, block: Array) -> None:
        """`block` is contiguous, in the file's order."""
        from mpistream._runtime.mpi import MPI

        mode = MPI.MODE_WRONLY if self._writes else MPI.MODE_RDONLY
        data = block.reshape(-1, order="A").view(np.uint8)
        with _name_for_mpi(path) as name:
            file = self._collectively(MPI.File.Open, self._context.mpi, name, mode)
            try:
                self._collectively(self._set_view, file, header)
                for start in range(0, self._largest_block(header), _CHUNK_BYTES):
                    self._collectively(self._move, file, data, start)
                if self._writes:
                    self._collectively(file.Sync)
            except UsageError:  # which all ranks have, so that all can close the file
                with suppress(UsageError):
                    self._collectively(file.Close)
                raise
            self._collectively(file.Close)

    def _collectively(self, function: Callable[..., T], *arguments: Any) -> T:
        with self.step():
            return self._context.bounded(partial(function, *arguments), self._call)

    def _largest_block(self, header: npy.Header) -> int:
        axes = self._decomposition.axes
        extents = [int(np.diff(axis.cuts).max()) for axis in axes]
        return math.prod([*extents, *header.shape[len(axes) :], header.dtype.itemsize])

    def _set_view(self, file: Any, header: npy.Header) -> None:
        from mpistream._runtime.mpi import MPI

        owned = self._decomposition.owned(self._context.rank)
        box = [*owned, *(slice(0, extent) for extent in header.shape[len(owned) :])]
        axes = list(zip(box, header.shape, strict=True))
        # Strides and offsets are in bytes, since under MPI 3 a subarray's sizes are C ints.
        offset, stride = header.offset, header.dtype.itemsize
        types = [MPI.BYTE.Create_contiguous(stride)]
        try:
            if all(part.start < part.stop for part in box):
                for part, extent in axes if header.is_fortran else reversed(axes):
                    inner, count = types[-1], part.stop - part.start
                    if inner.Get_size() == stride:
                        types.append(inner.Create_contiguous(count))
                    else:
                        types.append(inner.Create_hvector(count, 1, stride))
                    offset, stride = offset + part.start * stride, stride * extent
            file.Set_view(offset, MPI.BYTE, types[-1].Commit())
        finally:
            for one in types:
                one.Free()

    def _move(self, file: Any, data: Array, start: int) -> None:
        from mpistream._runtime.mpi import MPI

        chunk, status = data[start : start + _CHUNK_BYTES], MPI.Status()
        move = file.Write_at_all if self._writes else file.Read_at_all
        move(start if chunk.size else 0, [chunk, MPI.BYTE], status)
        if chunk.size and (moved := status.Get_count(MPI.BYTE)) != chunk.size:
            raise UsageError(f"{self._failure}: MPI moved {moved} of {chunk.size} bytes")


def _reserve(descriptor: int, size: int) -> None:
    """Finds a full disk in advance, as Open MPI's collective write hangs when it meets one.

    Where a file system cannot reserve, `os.posix_fallocate` would write the whole file instead.
    """
    keep_size = 1  # so that the size still shows how much has been written
    fallocate = ctypes.CDLL(None, use_errno=True).fallocate
    if fallocate(descriptor, keep_size, ctypes.c_int64(0), ctypes.c_int64(size)) == 0:
        return
    if (cause := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        raise OSError(cause, os.strerror(cause))


def _begin(draft: Path, target: Path, header: bytes, size: int) -> None:
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise OSError(0, "it exists, and is not a writable file")
    with draft.open("xb") as file:
        if target.exists():
            shutil.copymode(target, draft)
        file.write(header)
        _reserve(file.fileno(), size)


def _commit(draft: Path, target: Path, header: npy.Header) -> None:
    if (size := draft.stat().st_size) != header.file_bytes:
        raise OSError(0, f"only {size} of its {header.file_bytes} bytes were written")
    draft.replace(target)


def save(blocks: Blocks, path: Any, u: Any) -> None:
    context = blocks.context
    with context.agreeing("save") as state:
        path = _as_path(path)
        block, shape, statement = blocks.own(u, "save", writable=False)
        block = np.ascontiguousarray(block)
        header = npy.encode(shape, block.dtype, encoded := io.BytesIO())
        state(f"{statement}, to {path}")
    token = bytearray(secrets.token_bytes(6))
    context.finish(context.mpi.Ibcast(token), "save")
    (target, draft), file = files.draft_for(path, bytes(token)), _File(blocks, path, writes=True)
    try:
        with file.step():
            if context.rank == 0:
                _begin(draft, target, encoded.getvalue(), header.file_bytes)
        file.transfer(draft, header, block)
        with file.step():
            if context.rank == 0:
                _commit(draft, target, header)
    finally:
        with suppress(OSError):
            draft.unlink()


def load(blocks: Blocks, path: Any, u: Any) -> None:
    with blocks.context.agreeing("load") as state:
        path = _as_path(path)
        block, shape, statement = blocks.own(u, "load", writable=True)
        header = npy.read(path)
        if header.shape != shape:
            raise UsageError(f"{path} has shape {header.shape}, but u's global array has {shape}")
        # NumPy would cast fields by their position, whatever their names.
        if not np.can_cast(header.dtype, block.dtype) or header.dtype.names != block.dtype.names:
            raise UsageError(f"{path} holds {header.dtype}, which does not fit u's {block.dtype}")
        arrived = np.empty(block.shape, header.dtype, "F" if header.is_fortran else "C")
        state(f"{statement}, from {path} of {header.dtype}")
    _File(blocks, path, writes=False).transfer(path, header, arrived)
    adapters.write(u, blocks.block, np.ascontiguousarray(arrived, block.dtype))
