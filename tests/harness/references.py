"""Serial NumPy answers, which share no code with mpistream."""

import itertools

import numpy as np


def blocks(shape, dims):
    """Each rank's slices of the global array."""
    cuts = [
        np.cumsum([0, *map(len, np.array_split(range(cells), parts))]).tolist()
        for cells, parts in zip(shape, dims, strict=True)
    ]
    return blocks_between(cuts)


def blocks_between(cuts):
    return list(
        itertools.product(*([slice(*ends) for ends in itertools.pairwise(c)] for c in cuts))
    )


def sources(shape, ghost, periodic, block, corners=True):
    """For each cell of a local array, the flat index of the global cell that it mirrors, or -1."""
    padded = np.arange(np.prod(shape)).reshape(shape)
    for axis, (width, wraps) in enumerate(zip(ghost, periodic, strict=True)):
        widths = [(width, width) if other == axis else (0, 0) for other in range(len(shape))]
        padded = np.pad(padded, widths, **{"mode": "wrap"} if wraps else {"constant_values": -1})
    pairs = list(zip(block, ghost, strict=True))
    local = padded[tuple(slice(part.start, part.stop + 2 * width) for part, width in pairs)].copy()
    if not corners:
        is_ghost = [np.pad(np.zeros(p.stop - p.start), w, constant_values=1) for p, w in pairs]
        local[sum(np.ix_(*is_ghost)) > 1] = -1
    return local


def scattered(shape, all_indices, all_locals, op):
    """The global array after a halo reduction of integers."""
    combine, neutral = {
        "sum": (np.add, 0),
        "min": (np.minimum, 2**62),
        "max": (np.maximum, -(2**62)),
    }[op]
    whole = np.full(np.prod(shape), neutral)
    for indices, local in zip(all_indices, all_locals, strict=True):
        combine.at(whole, indices[indices >= 0], local[indices >= 0].astype(np.int64))
    return whole.reshape(shape)


def _splitmix64(state):
    state = (state + 0x9E3779B97F4A7C15) % 2**64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
    return state ^ state >> 31


def random_cells(shape, seed):
    offset = _splitmix64(seed)
    bits = [_splitmix64(index + offset) >> 63 for index in range(shape[0] * shape[1])]
    return np.array(bits).reshape(shape)


def life_census(cells, steps):
    """The population and the checksum after some generations on a torus."""
    for _ in range(steps):
        shifts = itertools.product((-1, 0, 1), repeat=2)
        neighbours = sum(np.roll(cells, shift, (0, 1)) for shift in shifts) - cells
        cells = ((neighbours == 3) | (neighbours == 2) & (cells == 1)).astype(int)
    live = np.flatnonzero(cells).tolist()
    return len(live), f"{sum(map(_splitmix64, live)) % 2**64:016x}"
