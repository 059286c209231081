"""The Numba kernel that computes one generation on the host."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np

from mpistream._tools.life.rule import CONWAY, Rule

Cells = np.ndarray[Any, Any]
Step = Callable[..., None]  # from the first array of cells into the second


@cache
def lives_for(rule: Rule) -> Callable[[Any, Any, Any], Any]:
    """The rule, as a function that is inlined into a kernel's loop."""
    table = np.uint32(rule.table)

    def conway(cell: Any, neighbours: Any, narrow: Any) -> Any:
        return (neighbours == narrow(3)) | (narrow(neighbours + cell) == narrow(3))

    def lives(cell: Any, neighbours: Any, narrow: Any) -> Any:
        return np.uint32(table >> np.uint32(narrow(neighbours + narrow(9) * cell))) & np.uint32(1)

    return numba.njit(conway if rule == CONWAY else lives, inline="always")  # type: ignore[no-any-return]


@cache
def step_for(rule: Rule) -> Step:
    lives = lives_for(rule)

    def step(cells: Cells, following: Cells) -> None:
        """Computes the block of `following` from `cells`, whose ghost cells must be filled.

        It sweeps the rows as one run, ghost columns included, so that even a small block is a
        single long vector loop. The next exchange overwrites the junk in those columns.
        """
        width = cells.shape[1]
        count = cells.size - 2 * width - 2
        flat = cells.reshape(cells.size)
        above, here, below = flat, flat[width:], flat[2 * width :]
        out = following.reshape(following.size)[width + 1 :]
        # Without these casts Numba widens bytes to 64 bits, and a vector holds an eighth as many.
        narrow = cells.dtype.type
        for i in range(count):
            neighbours = narrow(
                (above[i] + above[i + 1] + above[i + 2])
                + (here[i] + here[i + 2])
                + (below[i] + below[i + 1] + below[i + 2])
            )
            out[i] = lives(here[i + 1], neighbours, narrow)

    compiled: Step = numba.njit(step)
    return compiled


step = step_for(CONWAY)
