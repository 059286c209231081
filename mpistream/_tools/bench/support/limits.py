"""A lower bound on an exchange's time: a rank's own copying and adding, with no messages."""

import numpy as np

from mpistream._tools.bench.support import compiled
from mpistream._tools.bench.support.racing import Entry

METHODS = ("copy", "stream")  # The limit is the faster of these.


def bare_work(
    before: list[compiled.Call], copied: int, summed: int = 0, terms: int = 1
) -> dict[str, Entry]:
    """Returns a run for each method. After the calls that rewrite the input, it copies `copied`
    float32 values, and computes `summed` sums of so many terms."""
    addends, source = np.ones((terms, summed), np.float32), np.ones(copied, np.float32)
    total, target = np.zeros(summed, np.float32), np.zeros(copied, np.float32)
    adding = [compiled.copy(total, addends[0])] if terms == 1 else []
    for term in range(1, terms if summed else 0):
        left = addends[0] if term == 1 else total
        adding.append(compiled.bare("add", total, left, addends[term], summed))

    def entry(method: str) -> Entry:
        run = compiled.loop(*before, *adding, compiled.copy(target, source, method))

        def is_right() -> bool:
            total[:] = target[:] = 0
            run(1)
            return bool((total == terms).all() and (target == 1).all())

        return Entry(run, is_right)

    return {method: entry(method) for method in METHODS}
