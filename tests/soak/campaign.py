"""Launches random programs, and says how to replay one that fails."""

from collections import Counter
from typing import NamedTuple

from soak.launches import COMMAND, ROWS, launch

_STUCK_SECONDS = 30


class Batch(NamedTuple):
    """The programs of one launch."""

    kind: str  # a function of programs.py
    row: str
    ranks: int
    first: int
    count: int

    def __str__(self):
        return " ".join(map(str, self))

    def run(self):
        """Returns how many programs, messages and collectives were run and found right."""
        ending = launch(
            self.row,
            *("python", "-m", "soak.runner", self.kind, ROWS[self.row].stream),
            *(self.first, self.count),
            ranks=self.ranks,
            seconds=3 * _STUCK_SECONDS + self.count * (1 if self.kind == "varied" else 60),
            MPISTREAM_TIMEOUT=_STUCK_SECONDS,
        )
        counts = sum(map(Counter, ending.field("checked")), Counter())
        if ending.status == 0 and counts["programs"] == self.count:
            return counts
        seed = max(ending.field("began"), default=self.first)
        raise AssertionError(
            f"{ending.output}\n"
            f"seed {seed} {'hung' if ending.status is None else 'failed'}. To replay it:\n"
            f"  {COMMAND} replay {self._replace(first=seed, count=1)}\n"
            "or, with the programs before it:\n"
            f"  {COMMAND} replay {self._replace(count=seed - self.first + 1)}"
        )
