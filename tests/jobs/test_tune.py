"""`mpistream tune` and `mpistream bench collectives`, and a model's way into a job."""

import csv
import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest
from harness import gpu_double
from harness.launch import Job, run, run_function

ALGORITHMS = {"ring", "recursive", "hierarchical-ring", "hierarchical-recursive", "mpi"}
SHEET = """Collective;Ranks;Nodes;Bytes;Algorithm;Seconds
All-Reduce;2;1;8;mpi;0,000001
All-Reduce;2;1;8;recursive;0,00002
All-Reduce;2;1;1,05E+06;mpi;0,004
All-Reduce;2;1;1,05E+06;recursive;0,0002
All-Reduce;2;1;4.096;recursive;0,00003
"""


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """From a spreadsheet, on a machine where MPI cannot be loaded."""
    folder = tmp_path_factory.mktemp("model")
    (folder / "t.csv").write_text(SHEET, encoding="utf-16")
    flags = "--from", folder / "t.csv", "--output", folder / "m.json"
    no_mpi = {"MPI4PY_LIBMPI": str(folder / "absent.so")}
    output = run("mpistream", "tune", *flags, environment=no_mpi).output()
    assert "fewer than two algorithms were timed there: 1." in output
    return folder / "m.json"


def use_models(path):
    import numpy as np
    from mpi4py import MPI

    import mpistream as ms

    is_odd = MPI.COMM_WORLD.rank == 1
    os.environ["MPISTREAM_TUNING"] = "" if is_odd else path
    with pytest.raises(ms.MatchError, match=r"the tuning model \w+ .* no tuning model"):
        ms.Comm()
    os.environ["MPISTREAM_TUNING"] = path + ".lost" * is_odd
    with pytest.raises(ms.UsageError, match=r"m\.json\.lost: No such file"):
        ms.Comm()

    os.environ["MPISTREAM_TUNING"] = path
    comm, queue = ms.Comm(), ms.Queue()
    for length, expected in ((1, "mpi"), (1 << 17, "recursive")):
        values = np.full(length, comm.rank + 1.0)
        request = comm.allreduce_init(values, values)
        ms.match(request)
        queue.enqueue_start(request)
        queue.enqueue_wait()
        queue.synchronize()
        assert (request.algorithm, set(values)) == (expected, {3.0})

    extremes = (
        (np.array([np.nan if is_odd else 1.0]), "max", np.nan),
        (np.int8(8 * [100]), "sum", -56),
    )
    for values, op, expected in extremes:
        request = comm.allreduce_init(values, values, op)
        ms.match(request)
        queue.enqueue(request)
        queue.synchronize()
        assert request.algorithm == "mpi"
        np.testing.assert_equal(values[0], expected)


def test_a_job_follows_its_model_and_refuses_differing_ones(model):
    run_function(use_models, str(model), ranks=2).output()


def test_tune_times_every_candidate_over_rank_counts(tmp_path):
    model, table = tmp_path / "m.json", tmp_path / "t.csv"
    flags = "--sizes", "24,48K", "--rounds", 1, "--collectives", "all-reduce,bcast"
    # It must ignore the model that it is about to make.
    environment = {"MPISTREAM_RANKS_PER_NODE": "2", "MPISTREAM_TUNING": str(model)}
    outcome = run(
        "mpistream", "tune", *flags, "--output", model, "--csv", table,
        mpi="openmpi", ranks=4, environment=environment,
    )  # fmt: skip
    assert outcome.output().count("held out") == 1
    assert "8/8" in outcome.stderr
    rows = rows_of(table)
    assert all(float(row.pop("seconds")) > 0 for row in rows)
    assert sorted(tuple(row.values()) for row in rows) == sorted(
        (collective, *shape, size, algorithm, "host")
        for collective in ("allreduce", "bcast")
        for shape in (("2", "1"), ("4", "2"))
        for size in ("24", "49152")
        for algorithm in ALGORITHMS
    )
    assert len(json.loads(model.read_text())["classifiers"]) == 2
    assert sorted(tmp_path.iterdir()) == [model, table]


def test_tune_on_a_gpu(tmp_path):
    gpu_double.build()
    flags = "--device", "cuda", "--sizes", "64", "--rounds", 1, "--collectives", "allgather"
    model, environment = tmp_path / "m.json", gpu_double.environment("cuda")
    environment |= gpu_double.with_nccl("cuda")
    run("mpistream", "tune", *flags, "--output", model, ranks=2, environment=environment).output()
    (classifier,) = json.loads(model.read_text())["classifiers"]
    assert (classifier["device"], "nccl" in classifier["ranges"]) == ("gpu", True)


def test_an_interrupted_run_keeps_the_old_model_and_the_timings_so_far(tmp_path):
    model, so_far = tmp_path / "m.json", tmp_path / "m.json.partial.csv"
    model.write_text("the old model")
    job = Job("mpistream", "tune", "--output", model, "--rounds", 20, ranks=2)
    while job.is_running() and not so_far.exists():
        time.sleep(0.02)
    job._process.send_signal(signal.SIGINT)
    outcome = job.finish(60)
    assert outcome.status not in (None, 0)
    assert f"tune --from {so_far}" in outcome.stdout
    assert "Traceback" not in outcome.stderr
    assert model.read_text() == "the old model"
    assert {row["algorithm"] for row in rows_of(so_far)} == ALGORITHMS


def make_mistakes():
    from mpistream._tools.cli import main

    Path("bad.csv").write_text(SHEET.replace("0,004", "soon"))
    for arguments in (
        "--ranks 2,3",
        "--output nowhere/m.json",
        "--from bad.csv",
        "--from a --csv b",
    ):
        assert main(["tune", *arguments.split()]) == 2
    sys.modules["sklearn"] = None
    assert main(["tune"]) == 2


def test_each_mistake_prints_one_message_before_any_timing():
    outcome = run_function(make_mistakes, ranks=2)
    causes = "from 2 to 2", "nowhere/m.json", "line 4, column seconds", "--csv", "mpistream[tune]"
    assert outcome.output() == ""
    for line, cause in zip(outcome.stderr.splitlines(), causes, strict=True):
        assert cause in line


@pytest.mark.parametrize(
    ("mpi", "ranks", "flag"),
    [
        ("mpich", 2, "--algorithm=auto"),
        pytest.param("openmpi", 3, "--no-gloo", marks=pytest.mark.thorough),
    ],
)
def test_the_benchmark_reports_nccl_tests_bandwidths(mpi, ranks, flag):
    passes = {"allreduce": 2, "reduce_scatter": 1, "allgather": 1, "bcast": None, "barrier": None}
    flags = "--collectives", ",".join(passes), "--sizes", "24K", "--rounds", 1, "--json", flag
    outcome = run("mpistream", "bench", "collectives", *flags, mpi=mpi, ranks=ranks)
    rows = json.loads(outcome.output())["rows"]
    assert [row["collective"] for row in rows] == list(passes)
    for row, count in zip(rows, passes.values(), strict=True):
        bandwidth = (24 << 10) / row["zeros_us"] / 1e3 * (row["collective"] != "barrier")
        factor = count * (ranks - 1) / ranks if count else 1
        assert (row["algbw_GB/s"], row["busbw_GB/s"]) == pytest.approx(
            (bandwidth, bandwidth * factor)
        )
        assert row["algorithm"] in ALGORITHMS
        assert ("gloo_us" in row) == (flag != "--no-gloo")
