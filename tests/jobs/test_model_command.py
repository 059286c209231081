"""`mpistream model`. It starts no MPI, so most cases call it in this process."""

import json
import os
from xml.etree import ElementTree

import matplotlib
import pytest
from harness.launch import run

from mpistream._tools.cli import main
from mpistream._tools.model.machines import NAMES

COLLECTIVES = ["allgather", "reduce-scatter", "allreduce"]
SUBJECTS = ["life", *COLLECTIVES, "alltoallv"]


@pytest.fixture
def model(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def model(line):
        assert main(["model", *line.split()]) == 0
        return capsys.readouterr().out

    return model


def _at_scale():
    for subject in SUBJECTS:
        for machine in NAMES:
            is_quick = subject == "life" or (subject in COLLECTIVES and machine == "frontier")
            yield pytest.param(subject, machine, marks=() if is_quick else pytest.mark.thorough)


@pytest.mark.parametrize(("subject", "machine"), list(_at_scale()))
def test_8192_ranks(model, subject, machine):
    result = json.loads(model(f"{subject} --machine {machine} --ranks 8192 --json"))
    assert (result["format"], result["modelled"], result["machine"]["name"]) == (1, True, machine)
    assert {row["ranks"] for row in result["rows"]} == {8192}
    times = [time for row in result["rows"] for key, time in row.items() if key.endswith("_us")]
    assert 1 < min(times) <= max(times) < 1e8


@pytest.mark.parametrize(
    "line",
    ["life --calibration", "allreduce --ranks 1 --sizes 1M", "alltoallv --ranks 1,12"],
)
def test_tables_and_plots_say_that_they_are_modelled(model, line):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert model(f"{line} --plot plot.svg").startswith("Modelled")
    texts = ElementTree.parse("plot.svg").getroot().itertext()
    assert any(text.startswith("Modelled") for text in texts)


def test_a_printed_machine_can_be_changed_and_used(model, tmp_path):
    def bound(machine):
        result = json.loads(model(f"alltoallv --ranks 32 --json --machine {machine}"))
        return result["rows"][0]["bound_us"]

    slower = model("machine h200").replace('"50 GB/s"', '"200 Gbit/s"')
    name = os.fsdecode(b"$_{&$\xff.toml")  # neither math nor UTF-8
    (tmp_path / name).write_text(slower)
    assert bound(name) == pytest.approx(2 * bound("h200"))
    assert "on $_{&$\ufffd.toml" in model(f"life --ranks 8 --machine {name} --plot life.png")
    assert (tmp_path / "life.png").read_bytes().startswith(b"\x89PNG")


def test_each_size_has_one_row_for_each_rank_count(model):
    rows = json.loads(model("allgather --sizes 2K,1K,1024 --ranks 4,2,4 --json"))["rows"]
    points = [(row["bytes"], row["ranks"]) for row in rows]
    assert points == [(1024, 2), (1024, 4), (2048, 2), (2048, 4)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("life --machine summit", "frontier, perlmutter, h200, mi300x or FILE.toml"),
        ("life --machine absent.toml", "cannot read absent.toml"),
        ("life --ranks 0", "at least 1"),
        ("life --ranks 131073", "at most 131,072 ranks"),
        ("life --size 4x4 --ranks 17", "would own none of 4x4 cells"),
        ("life --calibration --machine h200", "--calibration takes no other"),
        ("life --plot absent/life.png", "cannot write absent/life.png"),
        ("allreduce --ranks 8,1000000000000", "at most 131,072 ranks"),
        ("allreduce --sizes 257G", "at most 274,877,906,944 bytes"),
        (f"allreduce --sizes {','.join(map(str, range(1, 34)))}", "at most 32 sizes"),
        ("alltoallv --ranks 8193", "at most 8,192 ranks in an all-to-allv"),
        ("alltoallv --ranks 64 --sizes 200G", "bytes in a rank's two buffers"),
        ("alltoallv --skew nan", "not a number from 0 to 4"),
        ("alltoallv --load hot --skew 1", "only for --load zipf"),
    ],
)
def test_a_mistake_names_its_cause(model, capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        model(line)
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert message in printed.err


def test_under_a_launcher_it_speaks_once(model, monkeypatch):
    mistake = run("mpistream", "model", "life", "--machine", "summit", ranks=2)
    assert (mistake.status, mistake.stderr.count("error:")) == (2, 1)
    for rank, tables in (("0", 1), ("1", 0)):
        monkeypatch.setenv("PMI_RANK", rank)
        assert model("life --ranks 8").count("Modelled, not measured") == tables
