"""Turns the marks of a conformance case into the places where it runs."""

from dataclasses import replace
from typing import NamedTuple

from harness.configurations import ON_INTEL, REAL_GPU, Configuration, is_essential

MARKS = [
    "ranks(*counts): the rank counts to run a conformance case on; 2 by default",
    "only(**fields): collect the case only for configurations with these field values",
    "rows(*configurations): run the case on these, in place of the conformance suite's",
    "whole_world: the case needs MPI.COMM_WORLD to have exactly its rank count",
    "thorough: only `make test-all` runs it, since quicker tests cover most of it",
    "xdist_group(name): tests that one lane runs together; the dispatcher sets it",
]


class Placement(NamedTuple):
    configuration: Configuration
    ranks: int

    def __str__(self):
        return f"{self.configuration.name}-n{self.ranks}"


def placements(case, configurations):
    counts = mark.args if (mark := case.get_closest_marker("ranks")) else (2,)
    if mark := case.get_closest_marker("rows"):
        configurations = mark.args
    demands = [demand for mark in case.iter_markers("only") for demand in mark.kwargs.items()]
    is_whole_world = case.get_closest_marker("whole_world") is not None
    places = [
        Placement(replace(row, ranks=count) if is_whole_world else row, count)
        for row in configurations
        if all(getattr(row, field) == value for field, value in demands)
        for count in counts
        if count <= row.ranks and row.takes(case.path.stem, count)
    ]
    return [one for one in places if is_essential(one[0], case.path.stem, one.ranks)] or places


def has_no_row(item):
    """Only runs on a real GPU or Intel MPI leave cases out. Anywhere else, such a case fails."""
    return (REAL_GPU or ON_INTEL) and not isinstance(placement_of(item), Placement | None)


def placement_of(item):
    """None for a test that runs in pytest's own process."""
    return item.callspec.params.get("ctx") if hasattr(item, "callspec") else None
