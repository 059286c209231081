"""`--device` and the GPU page's example, under CuPy on the driver double."""

import json

import pytest
from harness import gpu_double, pages
from harness.launch import ROOT, UNCOMPILED, run

GAME = ("life", "--size", "37x41", "--steps", "41", "--rule", "B36/S23", "--json")


def on_double(vendor, *arguments, ranks=2):
    gpu_double.build()
    return run("mpistream", *arguments, ranks=ranks, environment=gpu_double.environment(vendor))


@pytest.fixture(scope="module")
def on_host():
    return json.loads(run("mpistream", *GAME, environment=UNCOMPILED).output())


@pytest.mark.parametrize(
    ("vendor", "mode", "dtype", "ranks"),
    [
        ("cuda", "ready", "uint8", 4),
        ("hip", "standard", "float64", 2),
        ("cuda", "mpi", "uint8", 3),
        ("cuda", "fused", "uint8", 4),
        ("hip", "fused", "float64", 2),
        ("hip", "fused", "uint8", 1),
    ],
)
def test_life_on_a_gpu_equals_life_on_the_host(on_host, vendor, mode, dtype, ranks):
    flags = ("--device", vendor, "--comm", mode, "--dtype", dtype)
    result = json.loads(on_double(vendor, *GAME, *flags, ranks=ranks).output())
    assert result["device"] == vendor
    assert result["population"] == on_host["population"] > 0
    assert result["checksum"] == on_host["checksum"]


def test_a_pattern_on_four_gpus_equals_the_hosts():
    game = ("life", "--pattern", ROOT / "examples/r-pentomino.rle", "--json")
    game += ("--size", "32x32", "--steps", "100")  # the defaults take the double about a minute
    result = json.loads(on_double("hip", *game, "--device", "hip", ranks=4).output())
    expected = json.loads(run("mpistream", *game, environment=UNCOMPILED).output())
    assert result["device"] == "hip"
    assert result["population"] == expected["population"] > 5
    assert result["checksum"] == expected["checksum"]


def test_the_gpu_pages_example_runs():
    """The manual's own tests run the page on CUDA."""
    gpu_double.build()
    source = pages.blocks(ROOT / "docs/gpu.md", "python")[0]
    source += "from harness import gpu_double\n"
    source += "assert gpu_double.statistics('graph_launches')['graph_launches'] > 0\n"
    environment = gpu_double.environment("hip")
    run("python", "-W", "error", "-c", source, ranks=2, environment=environment).output()


def test_the_ping_pong_runs_beside_mpi():
    flags = ("--device", "cuda", "--sizes", "32,64K", "--rounds", "1", "--json")
    rows = json.loads(on_double("cuda", "bench", "pingpong", *flags).output())["rows"]
    assert [row["bytes"] for row in rows] == [32, 65536]
    assert all(row["mpistream/mpi4py"] > 0 for row in rows)


@pytest.mark.parametrize("gpus", [1, 2])
def test_the_latency_benchmark_says_what_it_could_compare(gpus):
    gpu_double.build()
    command = ("mpistream", "bench", "latency", "--rounds", "1", "--json")
    environment = gpu_double.environment("cuda", DEVICES=gpus, CHECK_ACCESSES=0)
    result = json.loads(run(*command, ranks=2, environment=environment, timeout=200).output())
    works = ["1 x 1 KiB", "26 x 1 KiB", "halo", "all-reduce"][: 2 * gpus]
    assert [(row["work"], row["baseline"]) for row in result["rows"]] == [
        (work, baseline) for work in works for baseline in ("empty kernel", "device copy")
    ]
    assert all(row["ratio"] > 0 for row in result["rows"])
    assert ("RANKS SHARE A GPU" in result["notes"][0]) == (gpus == 1)
    assert "NCCL was left out" in result["notes"][-1]


def test_the_wrong_vendor_is_named_once():
    outcome = on_double("cuda", *GAME, "--device", "hip")
    assert outcome.status == 2
    assert outcome.stderr.count("the installed CuPy is built for cuda") == 1


def test_without_cupy_the_install_line_is_given(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['cupy'] = None")
    outcome = run("mpistream", *GAME, "--device", "cuda", environment={"PYTHONPATH": str(tmp_path)})
    assert outcome.status == 2
    assert "pip install cupy-cuda13x" in outcome.stderr
