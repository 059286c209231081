"""Proves the native barrier and all-reduce with the verifier."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness.launch import ROOT

from mpistream.patterns.collectives import Call, schedule
from mpistream.patterns.steps import STEP, StepTable
from mpistream.patterns.topology import Topology
from mpistream.patterns.verifier import verify

SIZES = [*range(1, 65), 2048]


@pytest.fixture(scope="module")
def generate(tmp_path_factory):
    path = tmp_path_factory.mktemp("generators") / "generators.so"
    sources = [Path(__file__).parent / "programs/schedules.cpp", ROOT / "bindings/c/schedules.cpp"]
    includes = [f"-I{ROOT / folder}" for folder in ("bindings/c", "native/include")]
    command = ["c++", "-std=c++20", "-shared", "-fPIC", *includes, *sources, "-o", path]
    subprocess.run(command, check=True, timeout=300)
    function = ctypes.CDLL(path).generate

    def generate(rank, size, length=0, itemsize=0, in_place=False, on_one_node=False, wide=False):
        steps, scratch = np.zeros(64, STEP), (ctypes.c_int64 * 2)()
        address = ctypes.c_void_p(steps.ctypes.data)
        count = function(
            rank, size, length, itemsize, in_place, on_one_node, wide, address, scratch
        )
        return StepTable(steps[:count], *scratch)

    return generate


def test_barrier(generate):
    for size in SIZES:
        verify(Call("barrier"), (generate(rank, size) for rank in range(size)))


@pytest.mark.parametrize("length", [0, 5, 4099], ids=["empty", "doubling", "halving"])
@pytest.mark.parametrize("wide", [False, True])
def test_allreduce(generate, length, wide):
    for size in SIZES:
        # Ranks that are in place meet ranks that are not, and each role gets its turn at both.
        in_place = [(rank + size) % 3 == 0 for rank in range(size)]
        calls = [Call("allreduce", length, 8, in_place=each, is_wide=wide) for each in in_place]
        schedules = [
            generate(rank, size, length, 8, in_place[rank], wide=wide) for rank in range(size)
        ]
        verify(calls, schedules)
        assert max(each.wide for each in schedules) <= wide * (10 if length == 5 else length)
        assert max(each.scratch for each in schedules) <= length


@pytest.mark.parametrize("length", [1, 2048, 2049, 4099, 1 << 19])
def test_within_a_node_it_is_pythons_direct_allreduce(generate, length):
    def rows(plan):
        """Without the offsets into buffers that a row does not use."""
        steps = plan.steps.copy()
        for role in ("target", "source", "with"):
            steps[role] *= steps[role + "_buffer"] != 0
        return sorted(steps.tolist()), plan.scratch

    for size in range(3, 17):
        calls = [Call("allreduce", length, 8, in_place=rank % 3 == 0) for rank in range(size)]
        plans = [generate(r, size, length, 8, calls[r].in_place, True) for r in range(size)]
        verify(calls, plans)
        for rank, plan in enumerate(plans):
            pythons = schedule(calls[rank], "hierarchical-recursive", Topology([0] * size), rank)
            assert rows(plan) == rows(pythons)


def test_a_long_allreduce_sends_less_than_twice_its_length(generate):
    steps = generate(5, 64, 1 << 20, 8).steps
    assert steps["count"].sum() == 2 * (2 * (1 << 20) * 63 // 64)  # and receives as much
