"""`bench halo`, `bench scaling`, and a game that moves between jobs."""

import csv
import json
import os
import sys

import pytest
from harness import references
from harness.launch import UNCOMPILED, run
from PIL import Image

# A stand-in for mpiexec, since every real launch takes seconds.
LAUNCHER = """
import json, sys, time
fault, _, ranks, *words = sys.argv[1:]
flags = dict(word[2:].split("=") for word in words if "=" in word)
if ranks == "4" and fault == "hang":
    time.sleep(60)
if ranks == "4" and fault == "crash":
    sys.exit("no such partition")
print(json.dumps({"format": 1} | flags | {
    "ranks": 1 if fault == "foreign" else int(ranks),
    "checksum": flags["size"] + ranks * (fault == "wrong"),
    "dims": [int(ranks), 1], "transport": "shm", "seconds_per_step": 1e-5,
    "oversubscribed": ranks == "4",
}))
"""


def study(folder, flags, fault=None):
    arguments = ["--csv", folder / "s.csv", *flags.split()]
    if fault:
        (folder / "launch.py").write_text(LAUNCHER)
        arguments += ["--launcher", f"{sys.executable} -S {folder}/launch.py {fault}"]
    outcome = run("mpistream", "bench", "scaling", *arguments, environment=UNCOMPILED)
    return outcome, list(csv.DictReader((folder / "s.csv").read_text().splitlines()))


def test_a_real_sweep(tmp_path):
    outcome, rows = study(tmp_path, "--ranks 2 --sweep weak --block 8x9 --steps 5 --no-plot")
    assert "checksums agree" in outcome.output()
    _, checksum = references.life_census(references.random_cells((16, 9), 0), 5)
    assert [(row["format"], row["comm"], row["checksum"]) for row in rows] == [
        ("1", mode, checksum) for mode in ("ready", "standard", "fused", "mpi")
    ]


def test_both_sweeps_are_tabled_and_drawn(tmp_path):
    outcome, rows = study(tmp_path, f"--ranks 1,4 --size 8 --block 3 --plot {tmp_path}/s.png", "no")
    assert outcome.output().count("more ranks than cores") == 8
    assert [(r["sweep"], r["ranks"], r["rows"], r["oversubscribed"]) for r in rows[::4]] == [
        ("strong", "1", "8", "0"),
        ("strong", "4", "8", "1"),
        ("weak", "1", "3", "0"),
        ("weak", "4", "6", "1"),
    ]
    with Image.open(tmp_path / "s.png") as plot:
        assert plot.width > 2 * plot.height


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ("hang", "--timeout 2"),
        ("crash", "no such partition"),
        ("wrong", "has checksum"),
        ("foreign", "--launcher must belong"),
    ],
)
def test_a_failed_launch_is_named_and_earlier_rows_are_kept(tmp_path, fault, named):
    outcome, rows = study(tmp_path, "--ranks 1,4 --timeout 2 --no-plot", fault)
    assert (outcome.status != 0, len(rows)) == (True, 4)
    assert named in outcome.stderr


def test_a_game_resumes_on_another_rank_count(tmp_path):
    path, core = tmp_path / "game.rle", min(os.sched_getaffinity(0))
    flags = "--size", "11x14", "--steps", 3, "--output", path
    run("mpistream", "life", *flags, environment=UNCOMPILED).output()
    crowded = (
        f"import os, mpistream._tools.cli as c; os.sched_setaffinity(0, [{core}]); exit(c.main())"
    )
    flags = "--pattern", path, "--steps", 4, "--json"
    outcome = run("python", "-c", crowded, "life", *flags, ranks=2, environment=UNCOMPILED)
    result = json.loads(outcome.output())
    _, checksum = references.life_census(references.random_cells((11, 14), 0), 7)
    assert (result["checksum"], result["generation"]) == (checksum, 7)
    assert result["oversubscribed"]


@pytest.mark.parametrize(
    ("mpi", "ranks"), [("mpich", 2), pytest.param("openmpi", 4, marks=pytest.mark.thorough)]
)
def test_the_halo_benchmark_compares_with_both_baselines(mpi, ranks):
    flags = "--sizes", 5, "--rounds", 1, "--json"
    outcome = run("mpistream", "bench", "halo", *flags, mpi=mpi, ranks=ranks)
    (row,) = json.loads(outcome.output())["rows"]
    better = min(row["subarray_us"], row["packed_us"])
    assert row["mpistream/better"] == pytest.approx(row["mpistream_us"] / better)
