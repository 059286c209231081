"""`mpistream life` equals a serial reference. It is called in the pool, as a launch is slow."""

import json

import numpy as np
import pytest
from harness import references
from harness.configurations import IS_THOROUGH

from mpistream._tools.cli import main

pytestmark = [pytest.mark.whole_world, pytest.mark.only(stream="host")]

# shape, steps
GAMES = [((1, 1), 1), ((2, 3), 2), ((1, 9), 3), ((7, 5), 0), ((7, 5), 5), ((37, 67), 31)]


def check_game(ctx, capsys, cells, steps, *options):
    size = "x".join(map(str, cells.shape))
    assert main(["life", "--size", size, "--steps", str(steps), "--json", *options]) == 0
    output = capsys.readouterr().out
    if ctx.rank == 0:
        result = json.loads(output)
        census = result["population"], result["checksum"]
        assert census == references.life_census(cells, steps), (size, steps)
    else:
        assert output == ""


def check_random_games(ctx, capsys, games, mode, dtype):
    for seed, (shape, steps) in enumerate(games):
        options = "--seed", str(seed), "--comm", mode, "--dtype", dtype
        check_game(ctx, capsys, references.random_cells(shape, seed), steps, *options)


# Every rank count needs a pool of its own, whose ranks each compile for each dtype.
@pytest.mark.parametrize("mode", ["ready", "standard", "fused", "mpi"])
@pytest.mark.only(name="mpich-shm")
class TestAnyRankCount:
    @pytest.mark.ranks(*((1, 2, 3, 4) if IS_THOROUGH else (1, 4)))
    def test_bytes(self, ctx, capsys, mode):
        check_random_games(ctx, capsys, GAMES, mode, "uint8")

    @pytest.mark.ranks(*((1, 2, 3, 4) if IS_THOROUGH else (2,)))
    def test_floats(self, ctx, capsys, mode):
        check_random_games(ctx, capsys, GAMES, mode, "float64")


@pytest.mark.parametrize("mode", ["ready", "standard", "fused"])
@pytest.mark.ranks(4)
def test_life_over_each_transport(ctx, capsys, mode):
    check_random_games(ctx, capsys, GAMES[-2:], mode, "uint8")


@pytest.mark.thorough
@pytest.mark.only(name="openmpi-shm")  # its messages are MPI's own, whatever the row's transport
@pytest.mark.ranks(4)
def test_the_baseline_on_the_other_mpi(ctx, capsys):
    check_random_games(ctx, capsys, GAMES[-2:], "mpi", "uint8")


@pytest.mark.only(name="mpich-shm")
@pytest.mark.ranks(1, 4)
def test_a_centred_glider_crosses_the_edges(ctx, capsys, tmp_path):
    path = tmp_path / "glider.rle"
    path.write_text("x = 3, y = 3\nbo$2bo$3o!")
    cells = np.zeros((9, 11), int)
    cells[3:6, 4:7] = [[0, 1, 0], [0, 0, 1], [1, 1, 1]]
    check_game(ctx, capsys, cells, 25, "--pattern", str(path))
