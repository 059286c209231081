"""Exits, forks, suspension, fatal errors and bad settings, each in a launch of its own."""

import functools
from pathlib import Path

import pytest
from harness import traces
from harness.c_api import installed
from harness.configurations import CXI


@functools.cache
def program(mpi):
    source = Path(__file__).with_name("programs") / "endings.cpp"
    return installed(mpi).compile(source, flags=["-std=c++11", "-pedantic"])


def end(mpi, ending, **settings):
    environment = {f"MPISTREAM_{name}": value for name, value in settings.items()}
    return installed(mpi).run(2, program(mpi), ending, env=environment)


def test_finalize_drains_queued_work(library):
    assert end(library.mpi, "drain").output().count("drained") == 2


def test_the_programs_own_callbacks_run_once_and_may_use_a_queue(library):
    lines = end(library.mpi, "callbacks", TRANSPORT="proxy").output().splitlines()
    assert lines.count("drained") == 2
    assert [line for line in lines if "has" in line] == [
        f"{name} has 1" for name in ("deleted", "newer", "older")
    ]


def test_a_failure_that_no_call_returned_ends_the_job(library):
    outcome = end(library.mpi, "fatal_exception")
    assert outcome.status != 0
    assert outcome.stdout == ""


def test_a_trace_is_written_at_finalize_and_after_a_fatal_error(tmp_path):
    end("mpich", "drain", TRACE=str(tmp_path)).output()
    for rank in range(2):
        trace = traces.of_rank(tmp_path, rank)
        assert traces.counts(trace) == {("send", 4): 1, ("receive", 4): 1}
        assert trace["otherData"]["sent"][0][:3] == [1 - rank, 4, 1]
        assert trace["otherData"]["has_ended"]
    end("mpich", "fatal_exception", TRACE=str(tmp_path))
    trace = traces.of_rank(tmp_path, 0)
    assert trace["otherData"]["failure"] != ""
    assert len(traces.spans(trace, "kernel", "host function")) == 1


def test_finalize_prints_a_failure_if_errors_are_returned():
    outcome = end("openmpi", "exception")
    assert outcome.output().count("lost") == 2
    assert "MPI_Finalize: a host function threw an exception: out of cheese" in outcome.stderr


def test_an_unseen_mpi_init_is_explained():
    assert end("mpich", "unseen_init").output().count("ahead of any profiler") == 2


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"TRANSPORT": "pigeon"}, "MPISTREAM_TRANSPORT must be one of auto, shm, ofi, proxy"),
        ({"TIMEOUT": "-1"}, "MPISTREAM_TIMEOUT must be a positive number of seconds, not '-1'"),
        ({"RANKS_PER_NODE": "2x"}, "MPISTREAM_RANKS_PER_NODE must be a positive integer"),
        ({"TRANSPORT": "shm", "RANKS_PER_NODE": "1"}, "the shm transport cannot reach every rank"),
        ({"TRACE": f"{__file__}/trace"}, "MPISTREAM_TRACE: cannot write in"),
        ({"TRANSPORT": " OFI "}, "the ofi transport is unavailable"),
    ],
)
def test_a_bad_setting_fails_the_match_on_both_ranks(settings, words):
    assert end("mpich", "returned", **settings).output().count(words) == 2


@pytest.mark.usefixtures("cxi_model_build")
def test_a_wrong_nic_does_not_fall_back_to_the_proxy():
    environment = CXI | {"MPISTREAM_NIC": "cxi9"}
    output = installed("mpich").run(2, program("mpich"), "returned", env=environment).output()
    assert output.count("has no NIC 'cxi9'") == 2


def test_a_proxy_that_was_not_foreseen_asks_for_threads():
    outcome = installed("mpich").run(None, program("mpich"), "returned", two_hosts=True)
    assert outcome.output().count("the proxy needs MPI_THREAD_MULTIPLE") == 2


def test_ranks_must_share_their_settings():
    other = [":", "-n", 1, "-env", "MPISTREAM_RANKS_PER_NODE", 1, program("mpich"), "returned"]
    output = installed("mpich").run(1, program("mpich"), "returned", *other).output()
    assert output.count("the ranks disagree: rank 0 has mpistream") == 2


@functools.cache
def processes(mpi):
    return installed(mpi).compile(Path(__file__).with_name("programs") / "processes.c")


def test_a_forked_child_has_its_own_copy_of_direct_memory(library):
    assert library.run(2, processes(library.mpi), "fork") == (0, "", "")


@pytest.mark.parametrize(("status", "of_job"), [(0, 1), (3, 3)])
def test_an_exit_without_finalize_fails_the_job_and_says_so(library, status, of_job):
    outcome = library.run(2, processes(library.mpi), "exit", status)
    assert f"rank 0 called exit({status}) without MPI_Finalize" in outcome.stderr
    # MPICH's launcher sometimes reports the signal with which it has ended the other rank.
    with_signal = {9, of_job | 9} if library.mpi == "mpich" else set()
    assert outcome.status in {of_job, *with_signal}


def test_an_abort_is_not_taken_for_an_exit(library):
    outcome = library.run(2, processes(library.mpi), "abort")
    assert "without MPI_Finalize" not in outcome.stderr
    assert outcome.status == 5


def test_every_rank_of_a_match_hears_of_an_early_finalize(library):
    # Of six, some exchange no message with rank 0.
    output = library.run(6, processes(library.mpi), "finalize").output()
    assert output.count("rank 0 has freed its communicator, or is exiting") == 5


def test_a_suspended_job_goes_on():
    environment = {"MPISTREAM_TIMEOUT": "2"}
    installed("mpich").run(2, processes("mpich"), "suspend", env=environment).output()
