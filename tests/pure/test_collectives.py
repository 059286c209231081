"""Our collectives: their proofs, their results on real numbers, and what they cost."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from harness.configurations import IS_THOROUGH
from harness.flat_cases import COLLECTIVES, cases, gives_numpys_results
from hypothesis import given, settings

from mpistream.patterns.collectives import ALGORITHMS, ROOTED, Call, block, schedule
from mpistream.patterns.steps import Buffer, Flag, Kind
from mpistream.patterns.topology import Topology
from mpistream.patterns.verifier import ScheduleError, verify

HIERARCHICAL = ALGORITHMS[2:]
GIB = Call("allreduce", 1 << 28, 4)


def placed(size, random):
    """In runs with a short last node, round-robin, or anyhow."""
    ranks, k = np.arange(size), int(random.integers(2, 9))
    return Topology([ranks // k, ranks % k, random.integers(k, size=size)][random.integers(3)])


def everybodys(call, algorithm, topology):
    return [schedule(call, algorithm, topology, rank) for rank in range(topology.size)]


def within_scratch_limit(call, plan):
    reserved = plan.scratch * call.itemsize + plan.wide * 4
    return reserved <= max(2 * call.nbytes, 4096) and (call.is_wide or plan.wide == 0)


@pytest.mark.parametrize(("collective", "algorithm"), list(product(COLLECTIVES, ALGORITHMS)))
def test_every_rank_count_up_to_64_is_proved(collective, algorithm):
    shared_out = range(13 + ALGORITHMS.index(algorithm), 65, len(ALGORITHMS))
    for size in range(1, 65) if IS_THOROUGH else (*range(1, 13), *shared_out):
        random = np.random.default_rng([size, *(collective + algorithm).encode()])
        call = Call(
            collective,
            length=int(random.integers(size if size % 5 else 0, 6 * size)),
            itemsize=2,
            root=int(random.integers(size)),
            is_wide=bool(random.integers(2)),
            small_bytes=int(random.choice([0, 0, 4096])),
            chunk_bytes=int(random.choice([size // 2 + 1, 4096, 4096])),
            stripe_bytes=int(random.choice([8, 4096])),
        )
        either, topology = (call, replace(call, in_place=True)), placed(size, random)
        calls = [either[flip] for flip in random.integers(2, size=size)]
        verify(calls, (schedule(calls[rank], algorithm, topology, rank) for rank in range(size)))


# An all-reduce is made of the phases of a reduce-scatter and an all-gather.
ALWAYS_AT_SCALE = [("bcast", "ring"), *product(["allreduce"], ALGORITHMS[1:])]


@pytest.mark.parametrize(
    ("collective", "algorithm"),
    list(product(COLLECTIVES, ALGORITHMS)) if IS_THOROUGH else ALWAYS_AT_SCALE,
)
def test_2048_ranks_are_proved(collective, algorithm):
    topology = Topology.in_runs(2048, 8 if algorithm.endswith("recursive") else 12)
    is_wide = algorithm.endswith("recursive")
    call = Call(collective, 2051, 2, root=1000, is_wide=is_wide, in_place=not is_wide)
    verify(call, (schedule(call, algorithm, topology, rank) for rank in range(2048)))


@pytest.mark.parametrize(("collective", "algorithm"), list(product(COLLECTIVES[1:], ALGORITHMS)))
def test_a_long_vector_is_proved_with_the_real_thresholds(collective, algorithm):
    call = Call(collective, 50_000_017, 2, root=3, is_wide=True)
    verify(call, everybodys(call, algorithm, Topology([0, 1, 2, 0, 3, 1, 0, 4, 2, 0, 1])))


@settings(max_examples=150)
@given(cases())
def test_results_equal_numpys(case):
    assert gives_numpys_results(*case)
    verify(*case)


def with_counts(call, size, random):
    counts = random.integers(6, size=size) * random.integers(2, size=size)
    return replace(call, counts=tuple(counts.tolist()), length=int(counts.sum()))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("collective", ["allgather", "reduce_scatter"])
def test_uneven_blocks_are_proved(collective, algorithm):
    for size in (*range(1, 20), 33, 64):
        random = np.random.default_rng(size)
        call = Call(collective, itemsize=2, is_wide=size % 2 == 0, in_place=size % 3 == 0)
        call = with_counts(replace(call, chunk_bytes=2 << size % 4 * 3), size, random)
        verify(call, everybodys(call, algorithm, placed(size, random)))


@pytest.mark.parametrize("collective", ROOTED)
def test_the_rooted_collectives_are_proved(collective):
    for size, variant in product((*range(1, 36), 255, 256, 257, 600), range(4)):
        random = np.random.default_rng([size, variant])
        call = Call(collective, 3 * size, 2, int(random.integers(size)), *random.random(2) < 0.5)
        if variant % 2 and collective == "reduce":
            call = replace(call, length=int(random.integers(4 * size)), chunk_bytes=0)
        elif variant % 2:
            call = with_counts(call, size, random)
        verify(call, everybodys(call, "ring", placed(size, random)))


@pytest.mark.parametrize("collective", ROOTED)
def test_a_rooted_collective_with_another_root_is_refused(collective):
    call = Call(collective, 10, root=1)
    plans = everybodys(call, "ring", Topology([0] * 5))
    with pytest.raises(ScheduleError):
        verify(replace(call, root=2), plans)
    steps = plans[1].steps
    role = "source" if collective == "scatter" else "target"
    steps[role][-1] -= collective != "reduce"
    steps["flags"][-1] = 0
    with pytest.raises(ScheduleError):
        verify(call, plans)


@pytest.mark.parametrize("collective", ROOTED)
def test_the_root_of_8192_ranks_needs_few_channels(collective):
    call = Call(collective, 1 << 30, 4, root=77)
    steps = schedule(call, "ring", Topology.in_runs(8192, 8), 77).steps
    assert ((steps["kind"] != Kind.COPY) & (steps["flags"] & Flag.JOINS == 0)).sum() <= 46 + 2 * 13


def test_blocks_are_those_of_array_split():
    for length, size in product(range(12), range(1, 6)):
        parts = [list(range(length))[block(length, size, rank)] for rank in range(size)]
        assert parts == [part.tolist() for part in np.array_split(np.arange(length), size)]


def test_an_unknown_algorithm_is_refused():
    with pytest.raises(ValueError, match="not 'tree'"):
        schedule(GIB, "tree", Topology([0, 0]), 0)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("collective", "length", "rounds", "copies"),
    [
        ("reduce_scatter", 1 << 22, 1, 0),
        ("allreduce", 1 << 22, 2, 0),
        ("allreduce", 1024, 1, 0),
        ("allgather", 1 << 22, 1, 1),
        ("bcast", 1 << 22, 1, 0),
        ("barrier", 0, 1, 0),
    ],
)
def test_two_ranks_do_the_least_work(algorithm, collective, length, rounds, copies):
    for plan in everybodys(Call(collective, length, 4), algorithm, Topology([0, 0])):
        assert len(set(plan.steps["round"])) == rounds
        assert (plan.steps["kind"] == Kind.COPY).sum() == copies
        assert plan.scratch == plan.wide == 0
        assert not (plan.steps["flags"] & (Flag.PIPED | Flag.JOINS)).any()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_scratch_is_at_most_twice_the_vector(algorithm):
    topologies = [[0] * 3, [0] * 7, range(5), [0, 0, 0, 1], [0, 1, 2, 3, 4, 5, 5]]
    kinds = product(COLLECTIVES[3:], (1, 512, 513, 2048, 10**7 + 1), (False, True))
    for labels, (collective, length, is_wide) in product(topologies, kinds):
        call = Call(collective, length, 2, is_wide=is_wide, in_place=True)
        for plan in everybodys(call, algorithm, Topology(labels)):
            if plan.steps["terms"].any():  # in one round, a short vector comes from every rank
                assert (plan.scratch, plan.wide) == (len(labels) * length, 0)
                assert call.nbytes <= 16 << 10
            else:
                assert within_scratch_limit(call, plan)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_large_allreduce_needs_no_scratch_and_no_shuffle(algorithm):
    for plan in everybodys(GIB, algorithm, Topology(np.arange(16) % 4)):
        assert plan.scratch == 0
        assert Kind.COPY not in plan.steps["kind"]
        sent = plan.steps["count"][plan.steps["kind"] == Kind.SEND].sum()
        assert sent == 2 * GIB.length * 15 // 16


@pytest.mark.parametrize(("collective", "algorithm"), list(product(COLLECTIVES, ALGORITHMS)))
def test_one_of_8192_ranks_needs_few_channels(collective, algorithm):
    call = replace(GIB, collective=collective, length=1 << 33)
    plan = schedule(call, algorithm, Topology.in_runs(8192, 8), 4104)
    steps = plan.steps
    messages = steps[(steps["kind"] != Kind.COPY) & (steps["flags"] & Flag.JOINS == 0)]
    is_piped = messages["flags"] & Flag.PIPED != 0
    pipes = set(messages[is_piped][["kind", "peer", "tag"]].tolist())
    assert len(pipes) + (~is_piped).sum() <= 4 * 13 + 16 * 7
    assert within_scratch_limit(call, plan)


@pytest.mark.parametrize(("collective", "algorithm"), list(product(COLLECTIVES[1:], HIERARCHICAL)))
def test_a_short_node_leaves_no_nic_idle(collective, algorithm):
    topology = Topology([0, 1, 2] * 3 + [0, 1] * 5)
    crossing = np.zeros(topology.size)
    for rank, plan in enumerate(
        everybodys(replace(GIB, collective=collective), algorithm, topology)
    ):
        messages = plan.steps[plan.steps["kind"] != Kind.COPY]
        is_remote = topology.node_of[messages["peer"]] != topology.node_of[rank]
        crossing[rank] = messages["count"][is_remote].sum()
        assert (messages["flags"][~is_remote] & Flag.PIPED == 0).all()
    for members in topology.members:
        assert crossing[members].min() > 0.49 * crossing[members].max()


@pytest.mark.parametrize(("collective", "algorithm"), list(product(COLLECTIVES[1:], HIERARCHICAL)))
def test_chunks_keep_the_node_and_the_network_busy_at_once(collective, algorithm):
    steps = schedule(
        replace(GIB, collective=collective), algorithm, Topology.in_runs(16, 4), 5
    ).steps
    messages = steps[steps["kind"] != Kind.COPY]
    is_local = messages["peer"] // 4 == 1
    assert len(set(messages["round"][is_local]) & set(messages["round"][~is_local])) >= 2
    remote = messages[~is_local]
    assert (remote["flags"] & Flag.PIPED).all()
    assert (remote["flags"][remote["count"] >= 1 << 18] & Flag.STRIPED).all()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_broadcast_never_writes_to_its_root(algorithm):
    call = replace(GIB, collective="bcast", root=5)
    steps = schedule(call, algorithm, Topology.in_runs(23, 3), 5).steps
    assert set(steps["kind"]) == {Kind.SEND}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_raw_inputs_and_results_travel_narrow(algorithm):
    call = replace(GIB, itemsize=2, is_wide=True)
    steps = schedule(call, algorithm, Topology.in_runs(16, 4), 5).steps
    sources = steps["source_buffer"][steps["kind"] == Kind.SEND]
    assert (sources[0], sources[-1]) == (Buffer.INPUT, Buffer.OUTPUT)
    assert set(sources) == {Buffer.INPUT, Buffer.WIDE, Buffer.OUTPUT}
