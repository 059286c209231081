"""MPISTREAM_TRACE. It lasts as long as a process, so each run is a launch."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from harness import gpu_double, traces
from harness.launch import run, run_function

import mpistream as ms

ODD_NAME = 'a "kernel"\\\n\x1b[2J</script> $\\frac$ é'
MOST_SPANS = 65536


def record(function, folder, *arguments, ranks=2, environment=None, **options):
    environment = {"MPISTREAM_TRACE": str(folder)} | (environment or {})
    return run_function(function, *arguments, ranks=ranks, environment=environment, **options)


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


def repeat(queue, requests, times, *kernels):
    with queue.record() as step:
        queue.enqueue_start(*requests)
        for kernel in kernels:
            queue.enqueue_kernel(kernel)
        queue.enqueue_wait(*requests)
    queue.enqueue_graph(step, times=times)
    queue.synchronize()


def ring(comm, size):
    after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    pair = [
        comm.recv_init(np.zeros(size, np.uint8), before, tag=7),
        comm.send_init(np.zeros(size, np.uint8), after, tag=7),
    ]
    ms.match(*pair)
    return pair


def a_bit_of_everything():
    from mpi4py import MPI

    def kernel():
        pass

    kernel.__name__ = ODD_NAME
    queue, comm = ms.Queue(), ms.Comm()
    os.chdir("/")
    repeat(queue, ring(comm, 1000), 5, kernel)
    backwards = ms.Comm(MPI.COMM_WORLD.Split(0, -comm.rank))
    repeat(queue, ring(backwards, 30), 2)
    backwards.free()
    total = comm.allreduce_init(np.ones(8), np.zeros(8), algorithm="mpi")
    ms.match(total)
    repeat(ms.Queue(), [total], 3)


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trace") / "new" / "a földer"
    record(a_bit_of_everything, folder, ranks=3, mpi="openmpi").output()
    return folder


def test_each_rank_writes_one_file_of_the_same_run(everything):
    assert sorted(os.listdir(everything)) == ["rank-0.json", "rank-1.json", "rank-2.json"]
    totals = [traces.of_rank(everything, rank)["otherData"] for rank in range(3)]
    assert len({each["run"] for each in totals} - {""}) == 1
    for rank, each in enumerate(totals):
        expected = {"version": 1, "rank": rank, "ranks": 3, "has_ended": True, "failure": ""}
        assert expected.items() <= each.items()
        assert 0 <= each["waiting_ns"] <= each["elapsed_ns"]


def test_the_timeline_has_requests_kernels_and_graphs(everything):
    trace = traces.of_rank(everything, 0)
    sends = traces.spans(trace, "request", "send to rank 1, tag 7")
    assert [send["args"] for send in sends] == [{"finished": True, "step": n} for n in range(1, 6)]
    assert [kernel["name"] for kernel in traces.spans(trace, "kernel")] == [ODD_NAME] * 5
    assert [graph["args"]["times"] for graph in traces.spans(trace, "graph")] == [5, 2, 3]
    messages = {(verb, size): n for verb in ("send", "receive") for size, n in ((1000, 5), (30, 2))}
    assert traces.counts(trace) == messages | {("all-reduce", 64): 3}


def test_traffic_is_by_world_rank_and_outlasts_its_comm(everything):
    sent = traces.of_rank(everything, 0)["otherData"]["sent"]
    assert [flow[:3] for flow in sent] == [[-1, 192, 3], [1, 5000, 5], [2, 60, 2]]


def test_the_report_merges_the_ranks(everything, tmp_path, capsys):
    from mpistream._tools.cli import main  # not above, since every rank runs this file

    merged, plot = tmp_path / "all.json", tmp_path / "heat.png"
    flags = ("--json", "--timeline", merged, "--plot", plot)
    assert main(["report", *map(str, (everything, *flags))]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [(pair["target"], pair["bytes"]) for pair in report["traffic"]] == [
        *((1, 5000), (2, 60)),
        *((0, 60), (2, 5000)),
        *((0, 5000), (1, 60)),
    ]
    assert {row["name"]: row["count"] for row in report["operations"]}["all-reduce"] == 9
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert [span["name"] for span in traces.spans(traces.load(merged), "kernel")] == [ODD_NAME] * 15


def a_long_run():
    comm = ms.Comm()
    repeat(ms.Queue(), ring(comm, 8), MOST_SPANS)


def test_a_long_run_keeps_its_latest_spans_and_all_its_totals(tmp_path):
    record(a_long_run, tmp_path, ranks=1).output()
    trace = traces.of_rank(tmp_path, 0)
    assert trace["otherData"]["events"] == MOST_SPANS < trace["otherData"]["dropped"]
    steps = [
        span["args"]["step"] for span in traces.spans(trace, "request", "send to rank 0, tag 7")
    ]
    assert steps == list(range(MOST_SPANS - len(steps) + 1, MOST_SPANS + 1))
    assert traces.counts(trace) == {("send", 8): MOST_SPANS, ("receive", 8): MOST_SPANS}


def make_queue(is_on_gpu):
    if not is_on_gpu:
        return ms.Queue(), np.zeros(100)
    import cupy

    return ms.Queue(cupy.cuda.Stream(non_blocking=True)), cupy.zeros(100)


def a_late_sender(is_on_gpu):
    """Rank 1 sends once rank 0 has been waiting for a while."""
    from mpi4py import MPI

    comm = ms.Comm()
    queue, data = make_queue(is_on_gpu)
    request = comm.send_init(data, 0) if comm.rank else comm.recv_init(data, 1)
    ms.match(request)
    if comm.rank == 1:
        MPI.COMM_WORLD.Barrier()
    queue.enqueue_start(request)
    queue.enqueue_wait(request)
    if comm.rank == 0:
        wait_until(lambda: comm.stats().receive_wait_seconds[1] > 0.1)
        MPI.COMM_WORLD.Barrier()
    queue.enqueue_kernel(os.getpid)
    queue.synchronize()


def dates(trace, span):
    begin = trace["otherData"]["origin_ns"] + 1000 * span["ts"]
    return begin, begin + 1000 * span["dur"]


def late_on_the_host_and_then_on_a_gpu():
    a_late_sender(is_on_gpu=False)
    a_late_sender(is_on_gpu=True)


@pytest.fixture(scope="module")
def late(tmp_path_factory):
    """Rank 1 has a steady clock of its own, a day ahead, as if it were on another host."""
    gpu_double.build()
    folder = tmp_path_factory.mktemp("late")
    name = late_on_the_host_and_then_on_a_gpu.__name__
    program = ["python", "-c", f"import runpy; runpy.run_path({__file__!r})[{name!r}]()"]
    other = [":", "-n", 1, "unshare", "--time", "--monotonic=86400", "--fork", *program]
    environment = gpu_double.environment("cuda") | {"MPISTREAM_TRACE": str(folder)}
    run(*program, *other, ranks=1, environment=environment).output()
    return [traces.of_rank(folder, rank) for rank in range(2)]


def test_clocks_are_aligned(late):
    first, second = (traces.on_tracks(trace, "queue") for trace in late)
    error = second["otherData"]["clock_error_ns"]
    assert first["otherData"]["clock_error_ns"] == 0 < error < 60e9
    (wait,), (send,) = traces.spans(first, "wait"), traces.spans(second, "request")
    assert wait["name"] == "wait for rank 1"
    begin, end = dates(first, wait)
    assert begin - error < dates(second, send)[0] < end + error


def test_a_gpu_stream_is_sampled(late):
    trace = traces.on_tracks(late[0], "GPU queue")
    (receive,), (wait,) = traces.spans(trace, "request"), traces.spans(trace, "wait")
    assert (receive["name"], wait["name"]) == ("receive from rank 1, tag 0", "wait for rank 1")
    assert receive["args"]["finished"]
    assert [span["name"] for span in traces.spans(trace, "enqueue")] == ["getpid"]
    assert trace["otherData"]["is_sampled"]
    assert trace["otherData"]["received"][0][:3] == [1, 2 * 800, 2]


def killed_while_waiting():
    comm, queue = ms.Comm(), ms.Queue()
    pair = ring(comm, 8)
    if comm.rank == 1:
        signal.pause()
    queue.enqueue_start(*pair)
    queue.enqueue_wait(*pair)
    file = Path(os.environ["MPISTREAM_TRACE"], "rank-0.json")
    wait_until(lambda: traces.spans(json.loads(file.read_text()), "wait"))
    os.kill(os.getpid(), signal.SIGKILL)


def a_kernel_that_fails():
    comm, queue = ms.Comm(), ms.Queue()
    pair = ring(comm, 8)
    if comm.rank == 1:
        signal.pause()
    repeat(queue, pair, 1, lambda: 1 / 0)


def test_a_killed_job_shows_what_it_was_waiting_for(tmp_path):
    assert record(killed_while_waiting, tmp_path).status != 0
    trace = traces.of_rank(tmp_path, 0)
    (wait,) = traces.spans(trace, "wait", "wait for rank 1")
    assert not wait["args"]["finished"]
    assert not trace["otherData"]["has_ended"]
    assert traces.of_rank(tmp_path, 1)["otherData"]["run"] == trace["otherData"]["run"]


def test_a_failed_queue_is_written_with_its_cause(tmp_path):
    assert record(a_kernel_that_fails, tmp_path).status != 0
    trace = traces.of_rank(tmp_path, 0)
    assert "a kernel raised an exception" in trace["otherData"]["failure"]
    left = traces.spans(trace, "request") + traces.spans(trace, "kernel")
    assert [span["args"]["finished"] for span in left] == [False] * 3


def bad_settings(folder):
    from mpi4py import MPI

    for value in (f"{__file__}/trace", folder):
        if MPI.COMM_WORLD.rank == 1:
            os.environ["MPISTREAM_TRACE"] = value
        with pytest.raises(ms.Error) as caught:
            ms.Comm()
        print(f"{caught.value}\n", end="")
    MPI.COMM_WORLD.Barrier()
    if MPI.COMM_WORLD.rank == 1:
        raise RuntimeError("out of cheese")
    signal.pause()


def test_bad_settings_fail_on_every_rank_and_an_exception_is_recorded(tmp_path):
    outcome = run_function(bad_settings, str(tmp_path), ranks=2)
    assert outcome.stdout.count("MPISTREAM_TRACE: cannot write in") == 2
    assert outcome.stdout.count("Not a directory") == 2
    assert outcome.stdout.count("under MPISTREAM_TRACE") == 2
    assert "out of cheese" in traces.of_rank(tmp_path, 1)["otherData"]["failure"]
