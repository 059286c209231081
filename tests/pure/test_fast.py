"""The stages of FAST, and every rank's steps of each algorithm, run together on labelled bytes."""

import subprocess
import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpistream import UsageError, fast
from mpistream._base.native import lib
from mpistream.patterns import alltoall, cost
from mpistream.patterns.steps import Buffer, Flag, Kind
from mpistream.patterns.topology import Topology


def matrix(seed, size, largest, shape):
    random = np.random.default_rng(seed)
    traffic = random.integers(largest + 1, size=(size, size))
    some = random.random(size) < 0.3
    keep = {
        "dense": True,
        "sparse": random.random((size, size)) < 0.2,
        "hot senders": some[:, None],
        "hot receivers": some,
        "one receiver": np.arange(size) == seed % size,
    }[shape]
    return traffic * keep


SEEDS = st.integers(0, 1 << 30)
SHAPES = st.sampled_from(["dense", "sparse", "hot senders", "hot receivers", "one receiver"])


def rail_loads(traffic, sizes):
    starts = np.cumsum(sizes) - sizes
    tiles = np.add.reduceat(np.add.reduceat(traffic, starts, 0), starts, 1)
    np.fill_diagonal(tiles, 0)
    return -(-tiles // np.minimum.outer(sizes, sizes))


def check_stages(stage_bytes, stage_peers, loads):
    nodes = np.arange(len(loads))
    assert stage_peers.shape == (len(stage_bytes), len(nodes))
    assert (np.sort(stage_peers) == nodes).all()
    assert (stage_bytes > 0).all()
    assert stage_bytes.sum() == max(loads.sum(0).max(), loads.sum(1).max())
    assert len(stage_bytes) <= len(nodes) ** 2 - 2 * len(nodes) + 2
    offered = np.zeros_like(loads)
    np.add.at(offered, (nodes, stage_peers), stage_bytes[:, None])
    assert (offered >= loads).all()


@given(SEEDS, st.lists(st.integers(1, 4), min_size=1, max_size=9), st.integers(0, 51), SHAPES)
def test_stages_are_permutations_that_sum_to_the_lower_bound(seed, sizes, bits, shape):
    traffic = matrix(seed, sum(sizes), 1 << bits, shape)
    plan = fast.schedule(traffic, sizes, rank=seed % sum(sizes))
    check_stages(plan.stage_bytes, plan.stage_peers, rail_loads(traffic, sizes))
    first = fast.schedule(traffic.tolist(), sizes)
    assert np.array_equal(plan.stage_bytes, first.stage_bytes)
    assert np.array_equal(plan.stage_peers, first.stage_peers)


@pytest.mark.parametrize(("size", "per_node"), [(64, 1), (65, 1), (259, 2), (7, 3), (3, 8), (1, 1)])
@pytest.mark.parametrize("shape", ["dense", "sparse"])
def test_any_node_count_and_a_short_last_node(size, per_node, shape):
    traffic = matrix(size, size, 1 << 33, shape)
    plan = fast.schedule(traffic, per_node, rank=size - 1)
    sizes = np.bincount(np.arange(size) // per_node)
    check_stages(plan.stage_bytes, plan.stage_peers, rail_loads(traffic, sizes))


def test_forty_nodes_take_few_stages_and_the_textbook_is_right_too():
    traffic = matrix(0, 320, 1 << 20, "dense")
    loads = rail_loads(traffic, [8] * 40)
    plan = fast.schedule(traffic, 8)
    assert len(plan.stage_bytes) <= 400
    planner = alltoall.Planner(Topology.in_runs(320, 8), 0)
    textbook = planner.stages(planner.traffic(traffic, 320, 1), lib.ms_fast_decompose_by_textbook)
    check_stages(*textbook, loads)

    # What runs has no tail of tiny stages, and is hardly longer for it.
    sent = plan.steps[(plan.steps["kind"] == Kind.SEND) & (plan.steps["peer"] >= 8)]
    assert plan.steps["round"].max() < len(plan.stage_bytes) / 2
    assert sent["count"].sum() <= plan.stage_bytes.sum() * 65 / 64


def plan_all(traffic, topology, algorithm, step_bytes, costs=None):
    plans = []
    for rank in range(topology.size):
        planner = alltoall.Planner(topology, rank)
        plan = planner.plan(
            planner.traffic(traffic, topology.size, 1), algorithm, step_bytes, costs
        )
        plans.append((alltoall.ALGORITHMS[plan.algorithm], alltoall.steps_of(plan)))
    return plans


class Memory:
    """One rank's buffers. It objects if a round writes a byte that it also reads or writes."""

    def __init__(self, inputs, output_bytes, scratch_bytes):
        self.bytes = {
            Buffer.INPUT: inputs,
            Buffer.OUTPUT: np.full(output_bytes, -1),
            Buffer.SCRATCH: np.full(scratch_bytes, -1),
        }
        self.used_in = np.full(scratch_bytes, -1)

    def view(self, row, role):
        buffer, first, count = row[f"{role}_buffer"], row[role], row["count"]
        assert buffer != (Buffer.INPUT if role == "target" else Buffer.OUTPUT)
        assert 0 <= first < first + count <= len(self.bytes[buffer])
        part = slice(first, first + count)
        if buffer == Buffer.SCRATCH:
            assert (self.used_in[part] < row["round"]).all()
            self.used_in[part] = row["round"]
        if buffer == Buffer.OUTPUT:
            assert (self.bytes[buffer][part] == -1).all()
        return self.bytes[buffer][part]


def run_round(rows, memories):
    """Returns each message's size. Both ends are in the same round, so nothing can deadlock."""
    parts = {Kind.SEND: defaultdict(list), Kind.RECV: defaultdict(list)}
    for rank, row in rows:
        if row["kind"] == Kind.COPY:
            memories[rank].view(row, "target")[:] = memories[rank].view(row, "source")
            continue
        is_send = row["kind"] == Kind.SEND
        message = parts[row["kind"]][(rank, row["peer"]) if is_send else (row["peer"], rank)]
        assert row["flags"] | Flag.STRIPED == Flag.PIPED | Flag.STRIPED | (
            Flag.JOINS if message else 0
        )
        message.append(memories[rank].view(row, "source" if is_send else "target"))
    assert parts[Kind.SEND].keys() == parts[Kind.RECV].keys()
    sizes = {}
    for pair, sources in parts[Kind.SEND].items():
        data = np.concatenate(sources)
        sizes[pair] = len(data)
        assert len(data) == sum(map(len, parts[Kind.RECV][pair]))
        for target in parts[Kind.RECV][pair]:
            target[:], data = data[: len(target)], data[len(target) :]
    return sizes


def simulate(traffic, tables, scratch_bytes):
    """Checks that each byte arrives once, in its place, and returns each round's messages."""
    size = len(traffic)
    blocks = np.split(np.arange(traffic.sum()), np.cumsum(traffic)[:-1])
    memories = [
        Memory(
            np.concatenate(blocks[r * size : (r + 1) * size]), traffic[:, r].sum(), scratch_bytes
        )
        for r in range(size)
    ]
    rounds = defaultdict(list)
    for rank, table in enumerate(tables):
        assert (np.diff(table["round"].astype(int)) >= 0).all()
        for row in table.tolist():
            row = dict(zip(table.dtype.names, row, strict=True))
            rounds[row["round"]].append((rank, row))
    messages = [run_round(rounds[number], memories) for number in sorted(rounds)]
    for rank, memory in enumerate(memories):
        assert np.array_equal(memory.bytes[Buffer.OUTPUT], np.concatenate(blocks[rank::size]))
    return messages


@pytest.mark.parametrize("algorithm", ["direct", "spread", "fast"])
@given(
    seed=SEEDS,
    labels=st.lists(st.integers(0, 3), min_size=1, max_size=9),
    sizes=st.sampled_from([(1, 1), (9, 4), (300, 100), (9000, 8192), (30_000, 1 << 16)]),
    shape=SHAPES,
)
def test_each_byte_arrives_once_in_its_place(algorithm, seed, labels, sizes, shape):
    topology, (largest, step_bytes) = Topology(labels), sizes
    traffic = matrix(seed, topology.size, largest, shape)
    tables = [steps for _, steps in plan_all(traffic, topology, algorithm, step_bytes)]
    is_staged = alltoall.Planner(topology, 0).scratch_bytes(algorithm, 0) > 0
    rounds = simulate(traffic, tables, 4 * step_bytes * is_staged)

    pipes = {}
    for rank in range(topology.size):
        for row in alltoall.Planner(topology, rank).pipes(algorithm, 0):
            pipes[rank, row["peer"], row["kind"]] = row["flags"]
    for rank, table in enumerate(tables):
        for row in table[table["kind"] != Kind.COPY]:
            is_rail = (
                algorithm == "fast" and pipes[rank, row["peer"], row["kind"]] & Flag.STRIPED.value
            )
            assert bool(row["flags"] & Flag.STRIPED.value) == bool(is_rail)
    node_of = topology.node_of
    for messages in rounds:
        assert all(pipes[a, b, Kind.SEND] == pipes[b, a, Kind.RECV] for a, b in messages)
        if algorithm == "fast":
            messages = {(a, b): n for (a, b), n in messages.items() if node_of[a] != node_of[b]}
            assert all(size <= step_bytes for size in messages.values())
            node_pairs = {(node_of[a], node_of[b]) for a, b in messages}
            assert all(len(set(ends)) == len(ends) for ends in zip(*node_pairs, strict=True))
        if algorithm != "direct":
            assert all(len(set(ends)) == len(ends) for ends in zip(*messages, strict=True))


def test_local_work_overlaps_transfers_that_use_every_rail():
    traffic = np.zeros((6, 6), np.int64)
    traffic[0], traffic[3] = 1 << 18, 1 << 18
    tables = [steps for _, steps in plan_all(traffic, Topology.in_runs(6, 3), "fast", 1 << 16)]
    first, *middle = simulate(traffic, tables, 4 << 16)
    assert first.keys() == {(0, 1), (0, 2), (3, 4), (3, 5)}
    assert len(middle) == 4
    for messages in middle:
        assert all(messages[rank, (rank + 3) % 6] == 1 << 16 for rank in range(6))
        assert messages[0, 1] >= 1 << 16


def test_blocks_past_32_bits_are_read_and_written_once():
    traffic = matrix(2, 5, 1 << 33, "dense")
    for rank in range(5):
        steps = fast.schedule(traffic, 2, rank).steps
        for role, buffer, blocks in (
            ("source", Buffer.INPUT, traffic[rank]),
            ("target", Buffer.OUTPUT, traffic[:, rank]),
        ):
            rows = np.sort(steps[steps[f"{role}_buffer"] == buffer], order=role)
            assert [*rows[role], blocks.sum()] == [0, *np.cumsum(rows["count"])]


LINKS = {"inter_latency": 10e-6, "handshake": 10e-6, "inter_bandwidth": 12.5e9}
NIC_EACH = alltoall.Costs(replace(cost.GPU, **LINKS, intra_bandwidth=400e9), nic_sharers=1)


@pytest.mark.parametrize(
    ("per_node", "largest", "costs", "expected"),
    [
        (4, 1 << 26, NIC_EACH, "fast"),
        (4, 1 << 10, NIC_EACH, "direct"),
        (16, 1 << 26, NIC_EACH, "direct"),
        (
            4,
            1 << 26,
            NIC_EACH._replace(machine=replace(cost.GPU, **LINKS, intra_bandwidth=10e9)),
            "direct",
        ),
    ],
    ids=["skewed", "small", "one node", "slow node"],
)
def test_auto_takes_fast_only_where_it_pays(per_node, largest, costs, expected):
    traffic = matrix(1, 16, largest, "dense") * (np.arange(16) % 4 == 0)[:, None]
    plans = plan_all(traffic, Topology.in_runs(16, per_node), "auto", 1 << 24, costs)
    assert {algorithm for algorithm, _ in plans} == {expected}


@pytest.mark.parametrize("nodes", [2, 4, 8])
def test_staging_is_within_the_papers_share_of_the_buffers(nodes):
    planner, capacity = alltoall.Planner(Topology.in_runs(8 * nodes, 8), 0), 200 << 20
    pipes = planner.pipes("auto", capacity)
    pieces = pipes["count"] * np.where(pipes["flags"] & Flag.STRIPED, 2, 1)
    assert planner.scratch_bytes("auto", capacity) + pieces.sum() <= 0.3 * capacity


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, -1], [0, 0]], 1), r"traffic\[0, 1\] is -1, but must not be negative"),
        (([[0, 1], [0.5, 0]], 1), r"traffic\[1, 0\] is 0.5, but must be an integer"),
        (([[np.nan]], 1), "must be an integer"),
        (([["1"]], 1), "must be an integer"),
        (([[1 << 64]], 1), "overflow"),
        ((np.full((2, 2), 1 << 63, np.uint64), 1), "overflow"),
        ((np.full((4, 4), 1 << 60), 1), "overflow"),
        (([[1, 2], [3]], 1), "array of integers"),
        (([[1, 2]], 1), "square"),
        (([], 1), "square"),
        (([[1]], 0), "ranks_per_node must be at least 1"),
        (([[1]], 1.5), "ranks_per_node must be an integer"),
        (([[1]], [1, 1]), "adds up to 2"),
        (([[1]], 1, 1), "rank 1 is out of range"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        fast.schedule(*arguments)


def test_it_needs_neither_mpi_nor_a_compiler(tmp_path):
    source = (
        "import sys, mpistream.fast; plan = mpistream.fast.schedule([[0, 7], [3, 0]], 1);"
        "print(plan.stage_bytes.sum(), {'mpi4py', 'numba'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", source], cwd=tmp_path, timeout=60)
    assert output.split() == [b"7", b"set()"]
