"""Gathers every rank's counts, through shared memory if all ranks share it, or else by MPI."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mpistream._base.native import check, ffi, lib

if TYPE_CHECKING:  # which would start MPI
    from mpistream._runtime.calls import CollectiveCalls

CALL = "set_counts"
HEADER = ffi.sizeof("ms_counts_header") // 8
FAILED = 0  # a rank that has failed sends this in place of the header's sequence number

_NOWHERE = (1 << 64) - 1


class Words:
    """An array of int64, as NumPy and as native code see it."""

    def __init__(self, *shape: int) -> None:
        self.array = np.zeros(shape, np.int64)
        self.native = ffi.from_buffer("int64_t[]", self.array)


class Lines:
    """A line is one rank's header and counts. All of a Comm's requests share these buffers."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.board: Any = None  # the shared memory through which the lines are gathered, if any
        self._renew()

    def _renew(self) -> None:
        self.own = Words(HEADER + self._size)
        self.sent = self.own.array[HEADER:]
        self.by_node: Any = None  # smaller tables, which a large job has in place of the next
        vars(self).pop("table", None)

    @cached_property
    def table(self) -> Words:
        return Words(self._size, HEADER + self._size)

    def open_board(self, context: "CollectiveCalls", home: Any) -> None:
        """Collective. `home` is rank 0's shared memory."""
        rank, offset, board = context.rank, np.full(1, _NOWHERE, np.uint64), ffi.new("ms_board**")
        arguments = home, rank, self._size, ffi.from_buffer("uint64_t[]", offset), board
        try:
            if rank == 0:
                check(lib.ms_board_open(*arguments))
        finally:
            context.finish(context.mpi.Ibcast(offset), "Comm()")
        if rank > 0 and offset[0] != _NOWHERE:
            check(lib.ms_board_open(*arguments))
        self.board = ffi.gc(board[0], lib.ms_board_free)

    def close(self) -> None:
        self.board = None
        self._renew()

    def gather(self, context: "CollectiveCalls") -> Any:
        """Collective. Returns the native table."""
        board, line, table = self.board, self.own.native, self.table.native
        if board is None:
            try:
                context.finish(context.mpi.Iallgather(self.own.array, self.table.array), CALL)
            except BaseException:
                self._renew()  # MPI may still write the old buffers
                raise
        elif lib.ms_board_gather(board, line, table, False) == lib.MS_PENDING:
            self._await_board(context)
        return table

    def _await_board(self, context: "CollectiveCalls") -> None:
        board, line, table = self.board, self.own.native, self.table.native

        def has_all() -> bool:
            context.mpi.Iprobe()  # a peer may be waiting for one of this rank's MPI messages
            return check(lib.ms_board_gather(board, line, table, True))

        context.wait_for_all(has_all, CALL, yield_seconds=1.0)
