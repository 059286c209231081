"""`mpistream report`, on files whose figures are known. tests/jobs/test_trace.py has real ones."""

import json
import os
from decimal import Decimal

import pytest
from harness import traces
from hypothesis import given, settings
from hypothesis import strategies as st

import mpistream as ms
from mpistream._base import extras
from mpistream._tools.cli import main
from mpistream._tools.report import reading, summary, text, timeline
from mpistream._tools.report.folder import read_run

SECOND = 10**9
EPOCH = 1_800_000_000 * SECOND


def content(rank, ranks, **changes):
    """A rank that ran for 10 s, and began `rank` milliseconds after the first."""
    totals = {
        "format": "mpistream trace",
        "version": 1,
        "rank": rank,
        "ranks": ranks,
        "host": f"node{rank // 2}",
        "run": "42",
        "origin_ns": EPOCH + rank * 10**6,
        "written_ns": EPOCH + 11 * SECOND,
        "clock_error_ns": 0,
        "has_ended": True,
        "failure": "",
        "elapsed_ns": 10 * SECOND,
        "waiting_ns": 0,
        "events": 1,
        "dropped": 0,
        "is_sampled": False,
        "unseen": 0,
        "sent": [[(rank + 1) % ranks, 1024 * (rank + 1), 4, 0]],
        "received": [],
        "operations": [],
    }
    thread = {"pid": rank + 1, "tid": ranks + 1}
    events = [
        {"ph": "M", "pid": rank + 1, "tid": 0, "name": "process_name", "args": {"name": "rank"}},
        {"ph": "M", **thread, "name": "thread_name", "args": {"name": "queue 1"}},
        {"ph": "X", **thread, "ts": 5.001, "dur": 2.5, "cat": "kernel", "name": "smooth"},
    ]
    head = json.dumps({"otherData": totals | changes}, ensure_ascii=False)[:-1]
    return f'{head},"traceEvents":[\n' + ",\n".join(map(json.dumps, events)) + "\n]}\n"


def write_run(folder, *changes):
    for rank, change in enumerate(changes):
        (folder / f"rank-{rank}.json").write_bytes(content(rank, len(changes), **change).encode())


def waits(**seconds_by_peer):
    peers = {int(key[1:]) if key != "mpi" else -1: s * SECOND for key, s in seconds_by_peer.items()}
    flows = [[peer, 8, 1, time] for peer, time in peers.items()]
    return {"received": flows, "waiting_ns": sum(peers.values())}


@pytest.fixture
def report(tmp_path, capsys, monkeypatch):
    """Without Matplotlib, which is slow, unless a plot is asked for."""

    def run(*flags, folder=tmp_path):
        if "--plot" not in flags:
            monkeypatch.setitem(extras.EXTRAS, "plot", (("absent",), "matplotlib pillow"))
        assert main(["report", str(folder), *map(str, flags)]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in flags else output

    return run


@pytest.fixture
def refusal(report, capsys):
    def run(*flags, **options):
        with pytest.raises(SystemExit, match="2"):
            report(*flags, **options)
        output = capsys.readouterr()
        assert (output.out, output.err.count("\n")) == ("", 1)
        return output.err

    return run


@pytest.mark.parametrize(
    ("ranks", "straggler"),
    [
        ([waits(r1=6, r2=1), waits(r2=7), waits(), waits(r1=1)], 2),  # 1 is awaited as long
        ([waits(mpi=4), waits(mpi=0), waits(mpi=4), waits()], 1),
        ([waits(r1=5), waits(r0=5)], None),
        ([waits(r0=5)], None),
    ],
    ids=["chain", "inside MPI", "ping-pong", "alone"],
)
def test_the_straggler_is_where_the_waiting_begins(tmp_path, report, ranks, straggler):
    write_run(tmp_path, *ranks)
    assert report("--json")["straggler"] == straggler
    assert ("No rank stands" if straggler is None else f"is rank {straggler} on node") in report()


def test_shares_and_traffic(tmp_path, report):
    write_run(tmp_path, waits(r1=6), waits(r0=1) | {"sent": [[-1, 100, 1, 0], [0, 2048, 2, 0]]})
    figures = report("--json")
    assert (figures["format"], figures["seconds"], figures["wait_share"]) == (1, 10, 0.35)
    columns = ("wait_share", "awaited_seconds", "bytes_sent", "mpi_bytes")
    rows = [[row[column] for column in columns] for row in figures["ranks"]]
    assert rows == [[0.6, 1, 1024, 0], [0.1, 6, 2048, 100]]
    assert figures["traffic"] == [
        {"source": 0, "target": 1, "bytes": 1024, "messages": 4},
        {"source": 1, "target": 0, "bytes": 2048, "messages": 2},
    ]
    output = report()
    assert "by 0      .  1 KiB\nby 1  2 KiB      .\n" in output
    assert "pip install matplotlib" in output


def test_percentiles_are_over_all_ranks(tmp_path, report):
    def sends(longest, *latencies):
        return {
            "operations": [{"name": "send", "bytes": 8, "max_ns": longest, "latencies": latencies}]
        }

    write_run(
        tmp_path,
        sends(4000, [1000, 500], [4100, 9]),
        sends(8900, [2000, 400], [3000, 90], [9000, 1]),
    )
    (row,) = report("--json")["operations"]
    assert [row[column] for column in summary.PERCENTILES] == [1, 2, 3, 4.1]
    assert (row["count"], row["max_us"], row["max_rank"]) == (1000, 8.9, 1)


def test_the_timeline_is_on_one_clock(tmp_path, report):
    write_run(tmp_path, {}, {}, {})
    report()
    spans = traces.spans(traces.load(tmp_path / "timeline.json"), "kernel")
    assert [span["ts"] for span in spans] == [Decimal("5.001") + 1000 * rank for rank in range(3)]
    assert len({span["tid"] for span in spans}) == 3


def test_many_ranks_are_grouped_and_the_timeline_keeps_those_that_matter(
    tmp_path, report, refusal, monkeypatch
):
    monkeypatch.setattr(timeline, "MOST_SPANS", 4)
    write_run(tmp_path, *[waits(r65=2)] * 65, {}, {"failure": "out of cheese"})
    output = report()
    assert "3 x 3 ranks to a cell" in output
    assert "with ranks 0-1, 65-66 (see --ranks)" in output
    assert len(output.splitlines()) < 55
    assert report("--json", "--ranks", "9, 3-4,4")["timeline_ranks"] == [3, 4, 9]
    assert [
        span["pid"] for span in traces.spans(traces.load(tmp_path / "timeline.json"), "kernel")
    ] == [4, 5, 10]
    assert "choose fewer" in refusal("--ranks", "0-4")
    assert "no rank 999999999" in refusal("--ranks", "0-999999999")
    assert "not a rank" in refusal("--ranks", "4-3")
    group, (sent, waited) = summary.heat_maps(read_run(tmp_path), 32)
    assert (group, sent[0, 0], sent[0, 1], sent[22, 0]) == (3, 3 * 1024, 3 * 1024, 67 * 1024)
    assert waited[:, 21].sum() == waited.sum() == 130


def test_the_plot_is_drawn_even_of_no_traffic(tmp_path, report):
    write_run(tmp_path, {"sent": [], "elapsed_ns": 0})
    report("--plot", tmp_path / "plot.SVG")
    assert "Bytes sent" in (tmp_path / "plot.SVG").read_text()


def test_under_a_launcher_only_rank_0_reports(tmp_path, report, monkeypatch):
    write_run(tmp_path, {})
    monkeypatch.setenv("PMI_RANK", "1")
    assert (report(), os.listdir(tmp_path)) == ("", ["rank-0.json"])
    monkeypatch.setenv("PMI_RANK", "0")
    assert report().startswith("1 rank over")


def test_users_text_stays_text(tmp_path, report):
    odd = 'é "\\ \x1b[2J\n{0} %s'
    write_run(tmp_path, {"host": odd, "failure": odd, "has_ended": False})
    output = report()
    assert output.count('é "\\ \\x1b[2J\\n{0} %s') == 2
    assert "Killed or still running" in output
    assert report("--json")["ranks"][0]["failure"] == odd


@pytest.mark.parametrize(
    "save",
    [
        lambda file: file.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda file: file.encode("utf-16"),
        lambda file: json.dumps(json.loads(file), indent=2, sort_keys=True).encode(),
    ],
)
def test_a_file_that_was_saved_again_reads_the_same(tmp_path, report, save):
    write_run(tmp_path, waits(r1=3) | {"host": "nöde"}, {})
    clean = report("--json"), (tmp_path / "timeline.json").read_bytes()
    file = tmp_path / "rank-0.json"
    file.write_bytes(save(file.read_bytes().decode()))
    assert report("--json") == clean[0]
    assert traces.load(tmp_path / "timeline.json") == json.loads(clean[1], parse_float=Decimal)


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("", "is cut short"),
        (content(1, 2)[:150], "is cut short"),
        (content(1, 2)[:-40], "is cut short"),
        (content(1, 2)[:-3], "is cut short"),
        ("rank,bytes\n0,1\n", "is not a file that MPISTREAM_TRACE wrote"),
        ('{"traceEvents":[\n\n]}\n', "is not a file that MPISTREAM_TRACE wrote"),
        ("[" * 10**5, "is damaged"),
        (content(1, 2).replace("\n]}", ",\n]}"), "is damaged"),
        (content(1, 2, version=2), "has format version 2"),
        (content(0, 2), "is the file of rank 0"),
        (content(1, 2, sent=[[2, 1, 1, 0]]), "'sent' has a row"),
        (content(1, 2, elapsed_ns="long"), "'elapsed_ns' is missing or"),
        (content(1, 2, events=2), "has 1 of its 2 spans"),
        (content(1, 2).replace("5.001", "NaN"), "NaN is not a number"),
        (content(1, 2).replace("5.001", "-1"), "no proper 'ts'"),
        (content(1, 2, version="1"), "'version' is \"1\", but the number must not be quoted"),
        (content(1, 2, sent=[[0, "1", 1, 0]]), "'sent' is \"1\", but the number must not be"),
        (content(1, 2).replace("5.001", '"5.001"'), "the number must not be quoted"),
    ],
    ids=range(18),
)
def test_a_bad_file_is_named_and_nothing_is_lost(tmp_path, refusal, file, words):
    write_run(tmp_path, {}, {})
    (tmp_path / "rank-1.json").write_text(file)
    (tmp_path / "timeline.json").write_text("earlier")
    message = refusal()
    assert "rank-1.json" in message
    assert words in message
    assert (tmp_path / "timeline.json").read_text() == "earlier"
    assert len(os.listdir(tmp_path)) == 3


def test_a_folder_must_hold_one_whole_run(tmp_path, report, refusal):
    assert "No such file" in refusal(folder=tmp_path / "absent")
    assert "run the job with MPISTREAM_TRACE" in refusal()
    write_run(tmp_path, *[{}] * 6)
    assert "is not a folder" in refusal(folder=tmp_path / "rank-0.json")
    assert "a rank's own file" in refusal("--timeline", tmp_path / "rank-0.json")
    os.truncate(tmp_path / "rank-1.json", reading.MOST_BYTES + 1)
    assert "larger than a trace can be" in refusal()
    for rank in (1, 2, 4):
        (tmp_path / f"rank-{rank}.json").unlink()
    assert "no file for ranks 1-2, 4 of 6" in refusal()
    write_run(tmp_path, *[{"run": "43", "origin_ns": EPOCH + 60 * SECOND}] * 2)
    runs = "ranks 3, 5 of 6, from 2027-01-15 08:00:00 UTC; ranks 0-1 of 2, from 2027-01-15 08:01:00"
    assert f"mixes 2 runs: {runs}" in refusal()


def test_runs_without_a_name_are_told_apart_by_their_dates(tmp_path, report, refusal):
    write_run(tmp_path, {"run": ""}, {"run": ""})
    assert "only as well as the hosts' calendars" in report()
    write_run(tmp_path, {"run": ""}, {"run": "", "origin_ns": EPOCH + 60 * SECOND})
    assert "mixes 2 runs" in refusal()


OPERATION = {"name": "send", "bytes": 8, "max_ns": 5, "latencies": [[5, 1]]}
NUMBERS = st.sampled_from([-2, -1, 0, 1, 2**63 - 1, 2**63, 0.5, None, True, "1", {}])
VALUES = NUMBERS | st.lists(NUMBERS | st.lists(NUMBERS, max_size=4), max_size=2)


@settings(max_examples=100)
@given(st.sampled_from([*json.loads(content(0, 1))["otherData"], *OPERATION]), VALUES)
def test_any_value_is_reported_or_refused(tmp_path_factory, key, value):
    folder = tmp_path_factory.getbasetemp() / "any-value"
    folder.mkdir(exist_ok=True)
    trace = json.loads(content(0, 1, operations=[OPERATION]))
    (trace["otherData"]["operations"][0] if key in OPERATION else trace["otherData"])[key] = value
    (folder / "rank-0.json").write_text(json.dumps(trace))
    try:
        run = read_run(folder)
    except ms.UsageError as error:
        assert str(folder) in str(error)  # noqa: PT017
    else:
        assert next(text.lines(run, summary.summarise(run))).startswith("1 rank over")
