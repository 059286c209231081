"""Other rules, saved games, pictures and the progress bar of `mpistream life`."""

import itertools
import json
import sys

import numpy as np
import pytest
from harness import references
from PIL import Image, ImageSequence

from mpistream._tools.cli import main

pytestmark = [pytest.mark.whole_world, pytest.mark.only(name="mpich-shm"), pytest.mark.ranks(4)]


@pytest.fixture
def folder(ctx, tmp_path):
    return ctx and ctx.mpi.bcast(tmp_path)  # there is no ctx outside the pool


@pytest.fixture
def life(ctx, capsys):
    def play(flags):
        assert main(["life", "--json", *flags.split()]) == 0
        return json.loads(ctx.mpi.bcast(capsys.readouterr().out))

    return play


def evolve(cells, steps, births=(3,), survivals=(2, 3)):
    for _ in range(steps):
        shifts = itertools.product((-1, 0, 1), repeat=2)
        neighbours = sum(np.roll(cells, shift, (0, 1)) for shift in shifts) - cells
        cells = np.where(cells, np.isin(neighbours, survivals), np.isin(neighbours, births)) * 1
    return cells


@pytest.mark.parametrize(
    ("births", "survivals", "flags"),
    [((0, 1, 3), (2,), "--dtype float64"), ((0, 3, 6), (2, 3, 8), "--comm mpi")],
    ids=["flashing", "alive"],
)
def test_a_saved_game_resumes_under_its_rule(life, folder, births, survivals, flags):
    rule = f"B{''.join(map(str, births))}/S{''.join(map(str, survivals))}"
    life(f"--size 13x17 --steps 3 --rule {rule} --output {folder}/a.rle {flags}")
    result = life(f"--pattern {folder}/a.rle --steps 4 {flags}")
    cells = evolve(references.random_cells((13, 17), 0), 7, births, survivals)
    assert (result["population"], result["checksum"]) == references.life_census(cells, 0)
    assert (result["size"], result["rule"], result["generation"]) == ([13, 17], rule, 7)


def test_pictures_show_the_cells(life, folder):
    life(f"--size 9x16 --steps 5 --frames 3 --output {folder}/a.png --output {folder}/a.GIF")
    start = references.random_cells((9, 16), 0)
    for name, generations in {"a.png": [5], "a.GIF": [0, 2, 5]}.items():
        with Image.open(folder / name) as image:
            frames = [np.array(frame.convert("L")) for frame in ImageSequence.Iterator(image)]
        expected = [255 - 255 * evolve(start, steps) for steps in generations]
        assert np.array_equal(np.array(frames)[:, ::32, ::32], expected)


def test_a_large_grid_is_scaled_down_across_the_blocks(life, folder):
    life(f"--size 6x2061 --steps 0 --output {folder}/a.png")
    live = references.random_cells((6, 2061), 0).reshape(2, 3, 687, 3).sum(axis=(1, 3))
    with Image.open(folder / "a.png") as image:
        assert np.array_equal(image, np.where(live, 191 - 191 * live // 9, 255))


@pytest.mark.parametrize("mode", ["ready", "mpi"])
def test_the_progress_bar_leaves_the_result_alone(ctx, capsys, mode):
    assert main(f"life --size 9x8 --steps 701 --comm {mode} --progress --json".split()) == 0
    output, errors = capsys.readouterr()
    assert ("/701" in errors) == (ctx.rank == 0)
    expected = references.life_census(references.random_cells((9, 8), 0), 701)
    assert json.loads(ctx.mpi.bcast(output))["checksum"] == expected[1]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--output {}/missing/a.rle", "cannot write"),
        ("--output {}/a.png", "pip install matplotlib pillow"),
        ("--size 900000000", "lower --size"),
    ],
    ids=["path", "extra", "memory"],
)
def test_a_doomed_run_never_starts(ctx, capsys, monkeypatch, folder, flags, named):
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert main(["life", "--steps", str(10**17), *flags.format(folder).split()]) == 2
    assert capsys.readouterr().err.count(named) == (ctx.rank == 0)
