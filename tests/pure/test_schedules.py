"""Users' schedules: what the builder refuses, and what `verify` says."""

import re
from pathlib import Path

import numpy as np
import pytest
from harness.interpreter import interpret
from hypothesis import given
from hypothesis import strategies as st

from mpistream import Error, UsageError
from mpistream.schedules import Schedule, ScheduleError, verify


def all_ranks(size, steps, **lengths):
    schedules = [Schedule(rank, size, **lengths) for rank in range(size)]
    for s in schedules:
        steps(s, (s.rank - 1) % size, (s.rank + 1) % size)
    return schedules


def failure(schedules, *collective, **root):
    with pytest.raises(ScheduleError) as caught:
        verify(schedules, *collective, **root)
    assert isinstance(caught.value, Error)
    return str(caught.value)


def pass_inputs_round(rounds):
    def steps(s, left, right):
        s.copy(s.output, s.input)
        held = s.input
        for _ in range(rounds):
            s.next_round()
            s.send(held, right, piped=True)
            held = s.scratch(len(held))
            s.recv(held, left, piped=True)
            s.next_round()
            s.copy(s.output, held, combine=s.output)

    return steps


def test_a_missing_or_doubled_contribution_is_named():
    assert failure(all_ranks(4, pass_inputs_round(1), input=3, output=3), "allreduce") == (
        "rank 0's output[0], from its copy in round 2, lacks the contribution of ranks 1, 2"
    )
    assert failure(all_ranks(2, pass_inputs_round(2), input=3, output=3), "allreduce") == (
        "rank 0's output[0], from its copy in round 4, counts rank 0 more than once"
    )


def test_ranks_of_an_allreduce_must_add_in_one_order():
    verify(all_ranks(2, pass_inputs_round(1), input=10**12, output=10**12), "allreduce")
    schedules = all_ranks(3, pass_inputs_round(2), input=1, output=1)
    assert "another order than on rank 0" in failure(schedules, "allreduce")


def test_a_deadlock_is_explained_by_its_cycle():
    def send_first(s, left, right):
        s.send(s.input, right)
        s.next_round()
        s.recv(s.output, left)

    assert failure(all_ranks(2, send_first, input=1, output=1)).splitlines()[1:] == [
        "  rank 0's send to rank 1 in round 0 waits for rank 1's receive from rank 0 in round 1",
        "  rank 1's send to rank 0 in round 0 waits for rank 0's receive from rank 1 in round 1",
    ]
    assert "a cycle of 9 ranks" in failure(all_ranks(9, send_first, input=1, output=1))
    assert "deadlock" in failure(all_ranks(1, send_first, input=1, output=1))


def test_messages_must_pair_and_agree():
    def only_send(s, left, right):
        s.send(s.input, right)

    def short_receive(s, left, right):
        s.send(s.input, right)
        s.recv(s.output[:-1], left)

    assert "rank 0 receives fewer" in failure(all_ranks(2, only_send, input=2))
    assert "takes 1 elements, but" in failure(all_ranks(2, short_receive, input=2, output=2))


def test_unwritten_memory_is_noticed():
    schedules = all_ranks(1, lambda s, *_: s.copy(s.output, s.scratch(2)), input=2, output=2)
    assert failure(schedules).endswith("reads scratch[0], which nothing has written")
    schedules = all_ranks(1, lambda s, *_: s.copy(s.output[:5], s.input[:5]), input=9, output=9)
    assert failure(schedules, "allgather") == "rank 0's output[5] is never written"


def test_a_barrier_must_make_everybody_wait_for_everybody():
    def tokens(rounds):
        def steps(s, left, right):
            for _ in range(rounds):
                s.send([], right)
                s.recv([], left)
                s.next_round()

        return steps

    verify(all_ranks(4, tokens(3)), "barrier")
    assert failure(all_ranks(4, tokens(2)), "barrier") == (
        "rank 0 can leave the barrier without having heard from rank 1"
    )


@pytest.mark.parametrize("n", [1, 10**9])
def test_an_alltoall(n):
    def exchange(s, *_, swap=0):
        for peer in range(s.size):
            s.send(s.input[peer * n :][:n], peer)
            s.recv(s.output[(peer ^ swap) * n :][:n], peer)

    verify(all_ranks(4, exchange, input=4 * n, output=4 * n), "alltoall")
    swapped = all_ranks(4, lambda s, *_: exchange(s, swap=1), input=4 * n, output=4 * n)
    assert failure(swapped, "alltoall").endswith(
        "should be rank 0's input[0], but is rank 1's input[0]"
    )


def test_with_no_input_a_schedule_is_in_place():
    def swap_halves(s, other, _):
        mine, theirs = s.output[2 * s.rank :][:2], s.output[2 * other :][:2]
        s.send([theirs[1:], theirs[:1]], other)
        s.recv([mine[1:], mine[:1]], other, combine=[mine[1:], mine[:1]])
        s.next_round()
        s.send(mine, other)
        s.recv(theirs, other)

    schedules = all_ranks(2, swap_halves, output=4)
    verify(schedules, "allreduce")
    buffers = [(np.zeros(0), np.arange(4.0) * scale) for scale in (1, 10)]
    interpret([s._table() for s in schedules], buffers)
    assert [output.tolist() for _, output in buffers] == [[0, 11, 22, 33]] * 2


def test_a_broadcast_starts_at_its_root():
    def from_rank_1(s, other, _):
        (s.send if s.rank else s.recv)(s.output, other)

    verify(all_ranks(2, from_rank_1, output=3), "bcast", root=1)
    assert "which nothing has written" in failure(all_ranks(2, from_rank_1, output=3), "bcast")


def test_lengths_must_suit_the_collective():
    schedules = [Schedule(rank, 2, input=2, output=5) for rank in range(2)]
    assert failure(schedules, "allgather").endswith("input=3 and output=5, not 2 and 5")
    assert "do not divide" in failure(schedules, "alltoall")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda s: Schedule(2, 2), "rank 2 is out of range"),
        (lambda s: Schedule(0, 2, input=1.5), "input must be an integer"),
        (lambda s: s.scratch(-1), "length -1 is out of range"),
        (lambda s: s.output[2:9], r"\[2:9\] is not within the 8 elements"),
        (lambda s: s.output[3], "takes a slice"),
        (lambda s: s.output[::2], "without a step"),
        (lambda s: s.send(s.input, 2), "dest 2 is out of range"),
        (lambda s: s.recv(s.output[4:], -1), "source -1 is out of range"),
        (lambda s: s.send(np.zeros(3), 1), "data must be part of this schedule's input"),
        (lambda s: s.send(Schedule(1, 2, input=1).input, 1), "not another schedule's"),
        (lambda s: s.recv(s.input, 1), "the input may only be read"),
        (lambda s: s.copy(s.output[4:], s.input), "differ in length"),
        (lambda s: s.copy(s.output[4:7], s.output[5:]), "overlaps output"),
        (lambda s: s.recv([s.output[4:], s.output[7:]], 1), "where another writes"),
        (lambda s: s.recv(s.output[4:], 1, combine=[s.input, s.input]), "combine has 2"),
        (lambda s: s.recv(s.output[1:2], 1), r"round 0: this step writes output\[1:2\], where an"),
        (lambda s: s.send([s.output[4:], s.output[3:4]], 1), r"reads output\[3:4\]"),
        (lambda s: s.send(s.input, 1, piped=True), "one message in a round"),
        (lambda s: verify(s), "every rank's Schedule"),
        (lambda s: verify([s]), r"there are 1, with sizes \[2\]"),
        (lambda s: verify([s, s]), "item 1 is <Schedule of rank 0 of 2>"),
        (lambda s: verify([s], "scan"), "not 'scan'"),
        (lambda s: verify([s, Schedule(1, 2)], "bcast", root=2), "root 2 is out of range"),
        (lambda s: verify(Schedule(rank, 10**6) for rank in range(10**6)), "too large"),
    ],
)
def test_misuse_is_refused_at_the_call_and_changes_nothing(misuse, message):
    s = Schedule(0, 2, input=8, output=8)
    s.send(s.output[:2], 1, piped=True)
    s.recv(s.output[2:4], 1)
    with pytest.raises(UsageError, match=message):
        misuse(s)
    s.recv(s.output[4:], 1)
    assert len(s._table().steps) == 3


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 20), st.integers(0, 4)), max_size=15))
def test_the_builder_refuses_exactly_the_races(accesses):
    s, read, written = Schedule(0, 1, output=24), set(), set()
    for writes, start, count in accesses:
        step, elements = s.recv if writes else s.send, set(range(start, start + count))
        if elements & (written | read if writes else written):
            with pytest.raises(UsageError, match="in the same round"):
                step(s.output[start : start + count], 0)
        else:
            step(s.output[start : start + count], 0)
            (written if writes else read).update(elements)


PAGE = (Path(__file__).parents[2] / "docs/schedules.md").read_text()
PEERS = ("(rank - held) % size", "(rank + held) % size")


def bruck(size, edit=str, n=1000):
    source = re.search(r"def bruck.*?return s\n", PAGE, re.DOTALL)[0]
    scope = {}
    exec(edit(source).replace("ms.schedules.", ""), {"Schedule": Schedule}, scope)
    return [scope["bruck"](rank, size, n) for rank in range(size)]


def test_the_tutorials_allgather_is_right_for_any_rank_count():
    for size in (*range(1, 18), 100):
        verify(bruck(size), "allgather")
    verify(bruck(3, n=0), "allgather")
    verify(bruck(7, n=10**10), "allgather")


@pytest.mark.parametrize(
    ("size", "edit"),
    [
        (5, lambda text: text.replace("        s.next_round()\n", "")),
        (
            5,
            lambda text: PEERS[1].join(part.replace(*PEERS[::-1]) for part in text.split(PEERS[0])),
        ),
        (2, lambda text: text.replace("s.recv(", "s.next_round(); s.recv(")),
    ],
)
def test_the_tutorial_quotes_real_errors(size, edit):
    with pytest.raises(Error) as caught:
        verify(bruck(size, edit), "allgather")
    assert f"```text\n{caught.value}\n```" in PAGE
