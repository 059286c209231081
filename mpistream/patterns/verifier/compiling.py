"""Compiles the verifier's loops with Numba, but only once they have had enough work to repay it."""

from collections import Counter
from collections.abc import Callable
from typing import Any

_Loop = Callable[..., Any]
_PATIENCE = 400_000  # in the units of World.effort: about a second for all the loops together
_spent: Counter[_Loop] = Counter()
_compiled: dict[_Loop, _Loop] = {}


def maybe_compiled(loop: _Loop, effort: int, *helpers: _Loop) -> _Loop:
    """Returns `loop`, compiled or not. `helpers` are the functions that it calls. They must be in
    its file, because Numba's cache watches no other."""
    _spent[loop] += effort
    if loop not in _compiled and _spent[loop] > _PATIENCE:
        import numba.extending

        for helper in helpers:
            numba.extending.register_jitable(forceinline=True, _nrt=False)(helper)
        try:  # the loops allocate nothing, so they need not count references
            _compiled[loop] = numba.njit(loop, cache=True, _nrt=False)
        except RuntimeError:  # there is nowhere to write a cache
            _compiled[loop] = numba.njit(loop, _nrt=False)
    return _compiled.get(loop, loop)
