"""One generation."""

from typing import Any

import numba
import numpy as np

Cells = np.ndarray[Any, Any]


@numba.njit
def step(cells: Cells, following: Cells) -> None:
    """Computes the block of `following` from `cells`, whose ghost cells must be filled.

    It sweeps the rows as one run, ghost columns included, so that even a small block is a single
    long vector loop. What that leaves in those columns is overwritten by the next exchange.
    """
    width = cells.shape[1]
    count = cells.size - 2 * width - 2
    flat = cells.reshape(cells.size)
    above, here, below = flat, flat[width:], flat[2 * width :]
    out = following.reshape(following.size)[width + 1 :]
    narrow = cells.dtype.type  # or Numba widens bytes to 64 bits, and an eighth fit in a vector
    for i in range(count):
        neighbours = narrow(
            (above[i] + above[i + 1] + above[i + 2])
            + (here[i] + here[i + 2])
            + (below[i] + below[i + 1] + below[i + 2])
        )
        out[i] = (neighbours == narrow(3)) | (narrow(neighbours + here[i + 1]) == narrow(3))
