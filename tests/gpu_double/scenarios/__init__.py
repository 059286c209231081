"""Programs that show the double's rules. test_rules.py runs each in a process of its own."""

from collections.abc import Callable
from typing import NamedTuple


class Scenario(NamedTuple):
    function: Callable
    vendor: str
    violation: str | None  # the words with which the double must abort
    settings: dict

    def __str__(self):
        return f"{self.function.__name__}-{self.vendor}"


ALL = []


def scenario(*vendors, violation=None, **settings):
    def add(function):
        ALL.extend(Scenario(function, one, violation, settings) for one in vendors)
        return function

    return add


def violation(words, vendor="cuda"):
    return scenario(vendor, violation=words, PATIENCE_MS=100)


on_both = scenario("cuda", "hip")
