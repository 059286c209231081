"""Numba keeps its random generators for each thread, so a caller lends its own to the queue.

Kernels then continue the caller's sequence, and give it back when the queue is synchronized.
Meanwhile the caller has another sequence, so that no number is drawn twice.
"""

import ctypes
import importlib
import itertools
from collections.abc import Callable
from typing import Any, ClassVar

_helperlib: Any = importlib.import_module("numba._helperlib")

_OWN = 1  # the mark that seeding sets
_loan_numbers = itertools.count(2)


class _State(ctypes.Structure):
    """Numba's rnd_state_t. Numba tests the last field only for zero, so it can number a loan."""

    _fields_: ClassVar = [
        ("index", ctypes.c_int),
        ("words", ctypes.c_uint * 624),
        ("has_gauss", ctypes.c_int),
        ("gauss", ctypes.c_double),
        ("mark", ctypes.c_int),
    ]

    def overwrite(self, state: bytes) -> None:
        ctypes.memmove(ctypes.addressof(self), state, len(state))
        self.mark = _OWN

    def diverge(self) -> None:
        _helperlib.rnd_seed(ctypes.addressof(self), bytes(self)[: _State.has_gauss.offset])


def _this_threads() -> list[_State]:
    """Returns this thread's generators for `np.random` and `random`."""
    addresses = _helperlib.rnd_get_np_state_ptr(), _helperlib.rnd_get_py_state_ptr()
    return list(map(_State.from_address, addresses))


class Loan:
    def __init__(self) -> None:
        self._number = next(_loan_numbers)
        self._borrowed: list[_State] = []  # the generators of the queue's thread

    def lend(self) -> Callable[[], None] | None:
        """Returns a kernel that installs the generators that the queue lacks, if it lacks any."""
        states = {}
        for index, own in enumerate(_this_threads()):
            if own.mark != self._number:
                states[index] = bytes(own)
                own.diverge()
                own.mark = self._number

        def take_over() -> None:
            self._borrowed = _this_threads()
            for index, state in states.items():
                self._borrowed[index].overwrite(state)

        return take_over if states else None

    def give_back(self) -> None:
        """Call this while the queue is idle. A caller that has seeded again keeps its new state."""
        for own, borrowed in zip(_this_threads(), self._borrowed, strict=False):
            if own.mark == self._number:
                own.overwrite(bytes(borrowed))
                borrowed.diverge()
