"""The verifier, against damaged schedules and an interpreter that works on numbers."""

import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from harness.flat_cases import COLLECTIVES, cases, gives_numpys_results
from harness.interpreter import Deadlock
from hypothesis import given, settings
from hypothesis import strategies as st

from mpistream import UsageError
from mpistream.patterns.collectives import Call, schedule
from mpistream.patterns.steps import STEP, Buffer, Flag, Kind, StepTable
from mpistream.patterns.topology import Topology
from mpistream.patterns.verifier import ScheduleError, cells, compiling, verify

WRONG_NUMBERS = ("should be", "lacks", "more than once", "never written", "no FINAL")


def verdict(calls, schedules):
    try:
        verify(calls, schedules)
    except ScheduleError as error:
        return str(error)
    return None


def mutate(schedules, random):
    """Damages one rank's table, mostly in ways that keep it well formed."""
    rank = random.choice([rank for rank, plan in enumerate(schedules) if len(plan.steps)])
    steps = schedules[rank].steps.copy()
    row = random.integers(len(steps))
    step, role = steps[row], random.choice(["target", "source", "with"])
    match random.integers(9):
        case 0 | 1:
            step[role] += random.choice([-1, 1, step["count"], -step["count"]])
        case 2:
            step[role + "_buffer"] = random.integers(5)
        case 3:
            step["with_buffer"], step["with"] = step["target_buffer"], step["target"]
        case 4:
            step["flags"] ^= 1 << random.integers(5)
        case 5:
            step["round"] = random.choice(steps["round"])
            steps = steps[steps["round"].argsort(kind="stable")]
        case 6:
            steps["round"][row:] += 1
        case 7:
            steps = np.delete(steps, row)
        case 8:
            step[random.choice(["peer", "count", "tag"])] += 1
    return [*schedules[:rank], replace(schedules[rank], steps=steps), *schedules[rank + 1 :]]


def mutants(case, seed, count):
    calls, schedules = case
    random = np.random.default_rng(seed)
    has_steps = any(len(plan.steps) for plan in schedules)
    return [(calls, mutate(schedules, random)) for _ in range(count * has_steps)]


@settings(max_examples=120)
@given(cases(most_ranks=6, collectives=COLLECTIVES[1:]), st.integers(0, 2**32))
def test_verdicts_on_mutants_agree_with_the_interpreter(case, seed):
    for calls, schedules in mutants(case, seed, 8):
        found = verdict(calls, schedules)
        if found is None:
            assert gives_numpys_results(calls, schedules)
            assert gives_numpys_results(calls, schedules, order=reversed)
        elif found.startswith("deadlock"):
            with pytest.raises(Deadlock):
                gives_numpys_results(calls, schedules)
        elif any(words in found for words in WRONG_NUMBERS) and not calls[0].is_wide:
            assert not gives_numpys_results(calls, schedules)


@settings(max_examples=30)
@given(cases(most_ranks=6), st.integers(0, 2**32))
def test_neither_shrinking_nor_compiling_changes_a_verdict(case, seed):
    for mutant in mutants(case, seed, 6):
        with mock.patch.multiple(compiling, _compiled={}, _PATIENCE=float("inf")):
            plain = verdict(*mutant)
        with mock.patch.object(compiling, "_PATIENCE", 0):
            assert verdict(*mutant) == plain
            with mock.patch.object(cells, "MOST_ELEMENTS", 0):
                assert verdict(*mutant) == plain


def damaged(call, algorithm, size, rank, row, **fields):
    schedules = [schedule(call, algorithm, Topology(range(size)), each) for each in range(size)]
    for field, value in fields.items():
        schedules[rank].steps[field.rstrip("_")][row] = value
    return schedules


SUM, HALVES = Call("allreduce", 2, 2), Call("allreduce", 2, 2, is_wide=True)
RING, SCATTER = replace(SUM, length=12), Call("reduce_scatter", 4 * 10**9, 2)


@pytest.mark.parametrize(
    ("call", "algorithm", "size", "row", "fields", "message"),
    [
        (SUM, "ring", 2, 0, {"kind": Kind.LIBRARY}, "is not a send, a receive or a copy"),
        (SUM, "ring", 2, 0, {"round": 9}, "follows a step of a later round"),
        (SUM, "ring", 2, 0, {"peer": 2}, "names a rank that does not exist"),
        (SUM, "ring", 2, 0, {"source": 1}, r"uses input\[1:3\], but that has 2 elements"),
        (SUM, "ring", 2, 0, {"source_buffer": 9}, "has no buffer for its source"),
        (SUM, "ring", 2, 1, {"target_buffer": Buffer.INPUT}, "writes to the input"),
        (SUM, "ring", 2, 1, {"flags": Flag.JOINS}, "joins a row that differs"),
        (SUM, "ring", 2, 0, {"flags": Flag.STRIPED}, "is striped but not piped"),
        (SUM, "ring", 2, 0, {"flags": Flag.PIPED}, "disagree on whether the message is piped"),
        (SUM, "ring", 2, 1, {"tag": 7}, "rank 0 sends fewer messages to it with tag 7"),
        (SUM, "ring", 2, 1, {"flags": 0}, "no FINAL step"),
        (SUM, "recursive", 4, 1, {"flags": Flag.FINAL}, "after a FINAL step"),
        (HALVES, "recursive", 4, 3, {"flags": Flag.FINAL}, "whether the message is wide"),
        (HALVES, "recursive", 4, 3, {"flags": Flag.WIDE_WIRE}, "rounds a partial result"),
        (HALVES, "recursive", 4, 1, {"flags": Flag.FINAL}, r"unrounded in wide\[0\]"),
        (RING, "ring", 6, slice(2, 4), {"round": 0}, "second message of its pipe"),
        (Call("bcast", 2), "ring", 2, 0, {"flags": Flag.FINAL}, "is no reduction"),
        (
            replace(SUM, in_place=True),
            *("ring", 2, 1, {"target_buffer": Buffer.OUTPUT}),
            r"send to rank 0 in round \d reads output\[0\], while its receive from rank 0 in the",
        ),
        (
            SCATTER,
            *("ring", 4, 5, {"with_": 2 * 10**9}),
            r"rank 1's output\[0\], from its receive from rank 2 in round 2, should be made of "
            r"every rank's input\[1000000000\], but takes rank 1's input\[2000000000\]",
        ),
    ],
)
def test_a_fault_is_explained(call, algorithm, size, row, fields, message):
    with pytest.raises(ScheduleError, match=message):
        verify(call, damaged(call, algorithm, size, 1, row, **fields))


def test_a_pipe_is_striped_throughout_or_not_at_all():
    schedules = damaged(RING, "ring", 6, 1, 0, flags=Flag.PIPED | Flag.STRIPED)
    receives = np.flatnonzero(schedules[0].steps["kind"] == Kind.RECV)
    schedules[0].steps["flags"][receives[0]] |= Flag.STRIPED.value
    assert "only one of them is striped" in verdict(RING, schedules)


def test_tables_without_finals_can_be_proved():
    schedules = [schedule(RING, "ring", Topology(range(3)), rank) for rank in range(3)]
    for plan in schedules:
        plan.steps["flags"] = 0
    verify(RING, schedules, has_finals=False)


def test_past_the_limits_it_refuses():
    idle = StepTable(np.zeros(0, STEP))
    with pytest.raises(UsageError, match="more than 4,096 ranks"):
        verify(Call("barrier"), (idle for _ in range(10**9)))
    with pytest.raises(UsageError, match="20,000,000 steps"):
        verify(Call("barrier"), [StepTable(np.broadcast_to(np.zeros(1, STEP), 10**8))])
    # A shift by one element parts every element from its neighbour.
    with pytest.raises(UsageError, match="try a shorter vector"):
        verify(SCATTER, damaged(SCATTER, "ring", 4, 1, 5, with_=10**9 + 1))


def test_a_small_case_compiles_nothing():
    program = """
import sys
from mpistream.patterns.collectives import Call, schedule
from mpistream.patterns.topology import Topology
from mpistream.patterns.verifier import verify
call, topology = Call("allreduce", 10**9 + 7, 4), Topology.in_runs(16, 4)
verify(call, [schedule(call, "ring", topology, rank) for rank in range(16)])
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
