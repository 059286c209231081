"""Partitioned requests from inside a kernel: in Numba functions for the CPU or CUDA, or in Python.

Pass a request's `handle` to kernels that lie between its start and its wait. C++ kernels have the
same three calls, in <mpistream/device.h>.
"""

from mpistream._queues import part_calls

__all__ = ["parrived", "pready", "pwait"]


def pready(handle: int, part: int) -> None:
    """This part is written: send it. It never waits for the peer. Mark each part once a start."""
    part_calls.call(part_calls.READY, handle, part)


def parrived(handle: int, part: int) -> bool:
    """Whether this part can be read."""
    return part_calls.call(part_calls.ARRIVED, handle, part)


def pwait(handle: int, part: int) -> bool:
    """Waits until this part can be read, or until the queue fails. Returns whether it can."""
    return part_calls.call(part_calls.WAIT, handle, part)


part_calls.teach_numba(pready, parrived, pwait)
