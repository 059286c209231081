"""Creates anonymous files in memory. It uses ctypes, as conda's Python lacks os.memfd_create."""

import ctypes
import os

_CLOSE_ON_EXEC = 1


def create(label: str) -> int:
    """Returns a descriptor, which the user's other processes can open through /proc."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(label.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
