"""Partitioned meshes and their serial answers, which share no code with mpistream."""

import numpy as np


class Partition:
    """`links` has (owner, its index, holder, its index) for each ghost."""

    def __init__(self, ranks, links):
        self._links = links
        self.shared, self.ghosts = [{} for _ in range(ranks)], [{} for _ in range(ranks)]
        self.lengths = [0] * ranks
        for owner, entry, holder, ghost in links:
            self.shared[owner].setdefault(holder, []).append(entry)
            self.ghosts[holder].setdefault(owner, []).append(ghost)
            self.lengths[owner] = max(self.lengths[owner], entry + 1)
            self.lengths[holder] = max(self.lengths[holder], ghost + 1)

    def filled(self, arrays):
        """Every rank's array after an exchange."""
        arrays = [array.copy() for array in arrays]
        for owner, entry, holder, ghost in self._links:
            arrays[holder][ghost] = arrays[owner][entry]
        return arrays

    def reduced(self, arrays, op):
        combine = {"sum": np.add, "min": np.minimum, "max": np.maximum}[op]
        arrays = [array.copy() for array in arrays]
        for owner, entry, holder, ghost in self._links:
            arrays[owner][entry] = combine(arrays[owner][entry], arrays[holder][ghost])
        return arrays


def random_partition(ranks, seed, owned=9, most_ghosts=14):
    """Own entries and ghosts lie mixed in each rank's array."""
    random = np.random.default_rng(seed)
    places = [random.permutation(owned + most_ghosts).tolist() for _ in range(ranks)]
    links = []
    for holder in range(ranks):
        for ghost in places[holder][owned : owned + random.integers(most_ghosts + 1)]:
            owner = int(random.integers(ranks))
            links.append((owner, places[owner][random.integers(owned)], holder, ghost))
    return Partition(ranks, links)
