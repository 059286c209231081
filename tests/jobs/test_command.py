"""The real `mpistream` command."""

import json

import pytest
from harness import references
from harness.launch import MPIS, ROOT, run, run_function

each_mpi = pytest.mark.parametrize("mpi", MPIS)


def test_the_r_pentomino_settles_at_116_cells():
    pattern = ROOT / "examples/r-pentomino.rle"
    options = "--size", "1024x1024", "--steps", "1103", "--pattern", pattern, "--json"
    outcome = run("mpistream", "life", *options, mpi="openmpi", ranks=2)
    result = json.loads(outcome.output())  # which refuses anything after the one object
    assert (result["population"], result["ranks"], result["transport"]) == (116, 2, "shm")
    assert result["seconds"] > 0


@pytest.mark.thorough
def test_a_grid_that_does_not_divide_evenly_on_six_ranks():
    output = run("mpistream", "life", "--size", "7x5", "--steps", 3, "--json", ranks=6).output()
    result = json.loads(output)
    expected = references.life_census(references.random_cells((7, 5), 0), 3)
    assert (result["dims"], result["population"], result["checksum"]) == ([3, 2], *expected)


def test_life_runs_without_a_launcher():
    output = run("mpistream", "life", "--size", "20x31", "--steps", "9", "--seed", "7").output()
    population, checksum = references.life_census(references.random_cells((20, 31), 7), 9)
    assert f"population {population}, checksum {checksum}" in output


@pytest.mark.parametrize(
    ("mpi", "arguments", "environment", "named"),
    [
        ("mpich", "life --size 0x4", {}, "0x4"),
        ("openmpi", "life --steps -1", {}, "--steps"),
        ("mpich", "lief", {}, "lief"),
        ("openmpi", "life --pattern missing.rle", {}, "missing.rle"),
        ("mpich", "bench pingpong", {}, "2 ranks"),
        ("mpich", "info", {"MPISTREAM_TRANSPORT": "pigeon"}, "pigeon"),
    ],
    ids=["size", "steps", "command", "pattern", "ranks", "setting"],
)
def test_a_mistake_prints_one_message(mpi, arguments, environment, named):
    outcome = run("mpistream", *arguments.split(), mpi=mpi, ranks=3, environment=environment)
    messages = [line for line in outcome.stderr.splitlines() if "error:" in line]
    assert (outcome.status, outcome.stdout, len(messages)) == (2, "", 1), outcome.stderr
    assert named in messages[0]
    assert "Traceback" not in outcome.stderr


@pytest.mark.parametrize("flag", ["--version", "--help"])
def test_help_is_printed_once(flag):
    assert run("mpistream", flag, ranks=2).output() == run("mpistream", flag).output()


@each_mpi
def test_info_names_the_library_and_the_transport(mpi):
    facts = json.loads(run("mpistream", "info", "--json", mpi=mpi, ranks=2).output())
    assert facts["mpi"].lower().replace(" ", "").startswith(mpi)
    assert facts["ranks"] == 2
    assert "shm" in facts["routes"][-1]


@pytest.mark.parametrize(
    ("mpi", "arguments", "rows"),
    [
        ("openmpi", "pingpong --sizes 8,16K", 2),
        ("mpich", "life --sizes 32", 1),
        ("openmpi", "halo --sizes 6", 1),
    ],
    ids=["pingpong", "life", "halo"],
)
def test_a_benchmark_reports_a_row_for_each_size(mpi, arguments, rows):
    outcome = run(
        "mpistream", "bench", *arguments.split(), "--rounds", 1, "--json", mpi=mpi, ranks=2
    )
    result = json.loads(outcome.output())
    assert len(result["rows"]) == rows
    assert all(value > 0 for row in result["rows"] for value in row.values())


def test_the_partitioned_benchmark():
    flags = "--sizes", "1K", "--parts", 4, "--rounds", 1, "--json"
    result = json.loads(run("mpistream", "bench", "partitioned", *flags, ranks=2).output())
    assert [(row["count"], row["parts/mpi"] > 0) for row in result["rows"]] == [
        (256, True),
        (4, True),
    ]


def test_the_everyday_benchmark():
    outcome = run("mpistream", "bench", "everyday", "--rounds", 1, "--json", ranks=2)
    rows = json.loads(outcome.output())["rows"]
    assert [row["work"] for row in rows][:3] == ["bind", "step", "life-cycle"]
    assert all(row["ours_us"] > 0 for row in rows)


def bench_with_faulty_peers():
    from mpistream._tools import cli
    from mpistream._tools.bench import collectives
    from mpistream._tools.bench.support import compiled

    collectives._Step.persistent = lambda self: self._entry(compiled.loop())
    collectives._Step.mpi4py = lambda self: 1 / self._comm.rank and self.blocking()
    flags = "--collectives allreduce --sizes 8,1K --rounds 1 --no-gloo --json"
    assert cli.main(["bench", "collectives", *flags.split()]) == 0


def test_a_peers_failure_only_leaves_it_out():
    result = json.loads(run_function(bench_with_faulty_peers, ranks=2).output())
    assert [row["zeros/mpi"] > 0 and row["mpi4py_us"] for row in result["rows"]] == [None, None]
    assert "allreduce of 8 bytes by mpi4py failed (division by zero)" in result["notes"][0]
    assert "allreduce of 8 bytes by persistent gave a wrong result" in result["notes"][1]


def test_a_reader_that_has_had_enough_is_no_error():
    closed_pipe = "import os; r, w = os.pipe(); os.dup2(w, 1); os.close(r)"
    outcome = run("python", "-c", f"{closed_pipe}; os.execlp('mpistream', 'mpistream', 'info')")
    assert (outcome.status, outcome.stderr) == (141, "")


def test_a_benchmark_prints_one_table():
    output = run("mpistream", "bench", "calls", "--rounds", 1, ranks=2).output()
    assert output.count("Medians of 1") == 1
    assert all(float(cell) > 0 for cell in output.splitlines()[-1].split())
