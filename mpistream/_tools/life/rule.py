"""Life-like rules."""

import re
from typing import NamedTuple

_NOTATIONS = (
    r"b(?P<births>[0-8]*)[/_]?s(?P<survivals>[0-8]*)",
    r"s(?P<survivals>[0-8]*)[/_]?b(?P<births>[0-8]*)",
    r"(?P<survivals>[0-8]*)/(?P<births>[0-8]*)",
)
_NAMES = {
    "life": "b3/s23",
    "conway": "b3/s23",
    "conway'slife": "b3/s23",
    "gameoflife": "b3/s23",
    "conway'sgameoflife": "b3/s23",
    "highlife": "b36/s23",
    "seeds": "b2/s",
    "day&night": "b3678/s34678",
}
# Generations and Larger than Life with 3 or more states, and the names of Golly's commonest.
_MANY_STATES = re.compile(
    r"[^/]*/[^/]*/[cg]?([3-9]|[1-9]\d+)[hv]?|r\d+,c([3-9]|[1-9]\d+),.*|g([3-9]|[1-9]\d+)b.*"
    r"|.*(history|super|investigator)|wireworld|brian'?sbrain|starwars"
)


class Rule(NamedTuple):
    """The counts of live neighbours at which a dead cell is born, and a live one survives."""

    births: frozenset[int]
    survivals: frozenset[int]

    def __str__(self) -> str:
        births, survivals = ("".join(map(str, sorted(counts))) for counts in self)
        return f"B{births}/S{survivals}"

    @property
    def table(self) -> int:
        """Bit (neighbours + 9 * cell) says whether the cell lives."""
        births, survivals = (sum(1 << count for count in counts) for counts in self)
        return births | survivals << 9

    def background(self, generation: int) -> bool:
        """Whether empty space is alive, as under B0. Golly's files list the cells that differ."""
        return 0 in self.births and (8 in self.survivals or generation % 2 == 1)


def parse_rule(text: str) -> Rule:
    spelling = "".join(text.lower().split())
    for notation in _NOTATIONS:
        if parts := re.fullmatch(notation, _NAMES.get(spelling, spelling)):
            return Rule(*(frozenset(map(int, parts[name])) for name in Rule._fields))
    states = "has more than two states, and " if _MANY_STATES.fullmatch(spelling[:80]) else ""
    raise ValueError(
        f"the rule {text[:40]!r} {states}is not a life-like rule such as B3/S23 or 23/3"
    )


CONWAY = parse_rule("B3/S23")
