"""`init_process_group`: the ranks meet through MPI, may end early, and may lie on two hosts."""

import atexit
import contextlib
import json
import os
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from harness.configurations import TORCH_DOUBLE
from harness.ddp_row import IS_RANK, ON_TORCH
from harness.exchange import wait_until
from harness.launch import ROOT, run, run_function

import mpistream as ms

if IS_RANK:
    import torch.distributed as dist

    from mpistream.torch import init_process_group

ON_TWO_HOSTS = {"two_hosts": True, "environment": {"GLOO_SOCKET_IFNAME": "wire"}}


def listening_ports():
    """Of this process."""
    links = {os.path.realpath(each).rpartition("/")[2] for each in Path("/proc/self/fd").iterdir()}
    tables = filter(Path.exists, [Path("/proc/self/net/tcp"), Path("/proc/self/net/tcp6")])
    rows = [line.split() for table in tables for line in table.read_text().splitlines()]
    return {row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in links}


def sum_over(group):
    import torch

    torch.distributed.all_reduce(total := torch.ones(1), group=group)
    return total.item()


@pytest.fixture
def store(ctx, group):
    """Its calls go through torch's C++, as Gloo's and NCCL's do."""
    return ctx and dist.PrefixStore("case", dist.distributed_c10d._get_default_store())


@ON_TORCH
def test_the_store_answers_as_torchs_own_does(ctx, store):
    def answers(store):
        store.set("word", "one")
        store.set("bytes", bytes(range(256)) * 4096)
        yield store.get("word"), store.get("bytes"), store.multi_get(["word", "word"])
        yield store.add("count", 5), store.add("count", -7), store.get("count")
        yield store.check(["word", "count"]), store.check(["word", "none"])
        for key, expected in [("word", "two"), ("word", "one"), ("new", "two"), ("new", "")]:
            yield store.compare_set(key, expected, "three")
        store.append("word", "four")
        yield store.get("word"), store.delete_key("word"), store.delete_key("word")

    ours = dist.PrefixStore(f"rank {ctx.rank}", store)
    assert list(answers(ours)) == list(answers(dist.HashStore()))


@ON_TORCH
def test_threads_of_all_ranks_share_the_store(ctx, store):
    with ThreadPoolExecutor(4) as threads:
        late = threads.submit(store.get, f"late {ctx.left}")
        tickets = list(threads.map(lambda _: store.add("ticket", 1), range(30)))
        store.set(f"late {ctx.rank}", "here")
    assert late.result() == b"here"
    assert sorted(ctx.mpi.allreduce(tickets)) == list(range(1, 61))


@ON_TORCH
def test_a_wait_for_a_key_times_out_and_the_store_goes_on(ctx, store):
    with pytest.raises(dist.DistStoreError, match=r"timed out after 0\.05 s in wait.*never"):
        store.wait(["never"], timedelta(milliseconds=50))
    ctx.barrier()
    store.set("never", "now")
    assert store.get("never") == b"now"


@ON_TORCH
def test_later_groups_meet_while_rank_0_does_something_else(ctx, group, monkeypatch):
    monkeypatch.setenv("TORCH_DIST_INIT_BARRIER", "1")
    assert sum_over(dist.new_group()) == 2
    if ctx.rank == 1:
        assert sum_over(dist.new_group([1], use_local_synchronization=True)) == 1
    ctx.barrier()


@ON_TORCH
def test_the_group_outlives_its_comm_and_leaves_no_thread_behind(ctx):
    for _ in range(3):
        with ms.Comm(ctx.mpi) as comm:
            init_process_group(comm)
        assert sum_over(dist.new_group()) == 2
        ctx.barrier()
        dist.destroy_process_group()
    wait_until(lambda: sum("store" in thread.name for thread in threading.enumerate()) <= 1)


@ON_TORCH
@pytest.mark.parametrize("call", ["default group", "later group", "new_group"])
def test_a_rank_that_ends_is_not_awaited(ctx, monkeypatch, call):
    handlers = []
    monkeypatch.setattr(atexit, "register", lambda *call: handlers.append(call))
    init_process_group(ctx.comm)
    later = dist.new_group()
    ctx.barrier()
    if ctx.rank == 0:
        for handler, *arguments in handlers:
            handler(*arguments)
    elif call == "new_group":
        with pytest.raises(ms.PeerError, match="rank 0 has ended"):
            dist.new_group()
    else:
        with pytest.raises(RuntimeError, match="gloo"):
            dist.barrier(later if call == "later group" else None)
    ctx.barrier()
    dist.destroy_process_group()


def meet():
    from torch.distributed import new_group

    from mpistream.torch import init_process_group

    vars(os).pop("memfd_create", None)  # as in conda's Python
    comm = ms.Comm()
    before = listening_ports()
    init_process_group(comm, "gloo")
    ours = listening_ports() - before
    assert sum_over(None) == sum_over(new_group()) == comm.size
    assert len(ours) == len(listening_ports() - before - ours), "only Gloo may listen, per group"


@ON_TORCH
def test_only_gloo_listens(ctx):
    before = listening_ports()
    init_process_group(ctx.comm)
    ours = listening_ports() - before
    assert sum_over(dist.new_group()) == 2
    assert len(ours) == len(listening_ports() - before - ours)
    assert all(port.startswith("0100007F:") for port in ours)
    ctx.barrier()
    dist.destroy_process_group()


def test_ranks_on_two_hosts_meet_with_no_port_of_ours():
    run_function(meet, **ON_TWO_HOSTS).output()


@pytest.mark.thorough
def test_one_host_needs_no_second_thread_in_mpi():
    run_function(meet, ranks=2, environment={"MPI4PY_RC_THREAD_LEVEL": "funneled"}).output()


@ON_TORCH
def test_several_hosts_need_a_second_thread_in_mpi(ctx, monkeypatch):
    from mpi4py import MPI

    with monkeypatch.context() as patch:
        patch.setattr(ctx.comm._context, "is_one_host", False)
        patch.setattr(MPI, "Query_thread", lambda: MPI.THREAD_FUNNELED)
        with pytest.raises(ms.UsageError, match="keep mpi4py's default thread level"):
            init_process_group(ctx.comm)


def outlast_rank_0(finalizes):
    from mpi4py import MPI
    from torch.distributed import new_group

    from mpistream.torch import init_process_group

    with ms.Comm() as comm:
        init_process_group(comm, "gloo")
    if comm.rank > 0:
        with contextlib.suppress(RuntimeError):  # which tells that rank 0 has ended
            time.sleep(1) if finalizes else sum_over(None)
        assert sum_over(new_group([1, 2], use_local_synchronization=True)) == 2
    if finalizes:
        MPI.Finalize()


@pytest.mark.parametrize("finalizes", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_others_may_make_a_group_after_rank_0_has_ended(finalizes):
    run_function(outlast_rank_0, finalizes, ranks=3).output()


def leave_early(call):
    import torch.distributed as dist

    from mpistream.torch import init_process_group

    init_process_group(comm := ms.Comm(), "gloo")
    dist.barrier()
    if comm.rank == 0:
        sys.exit("no such file")
    getattr(dist, call)()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("call", "cause"), [("barrier", "gloo"), ("new_group", "rank 0 has ended")]
)
def test_a_job_ends_when_a_rank_leaves_early(call, cause):
    outcome = run_function(leave_early, call, ranks=2)
    assert outcome.status != 0
    assert cause in outcome.stderr


def exchange_nccls_id():
    """NCCL cannot start on the double, but finds that out only once each rank has the id."""
    import ctypes

    import torch

    from mpistream.torch import init_process_group

    def use_nccl():
        init_process_group(comm, "nccl")
        torch.distributed.all_reduce(torch.ones(3).cuda())

    ms.select_gpu()
    comm = ms.Comm()
    with pytest.raises(RuntimeError, match="unhandled cuda error"):
        use_nccl()
    # Its monitor polls the store each second, and must have stopped before Python does.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(torch.distributed.group.WORLD))
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc.sleep, ctypes.c_void_p(2), None)


@pytest.mark.parametrize("row", TORCH_DOUBLE, ids=lambda row: row.name)
def test_nccl_finds_its_id_and_ends_with_the_program(row, gpu_double_build):
    environment = row.environment | {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    run_function(exchange_nccls_id, ranks=2, environment=environment).output()


@pytest.mark.thorough
def test_ranks_on_two_hosts_meet_and_train():
    # Unlike a kill, this time-out lets the script delete its namespaces.
    hosts = shutil.which("timeout"), 80, ROOT / ".ci/two-hosts", "mpiexec"
    flags = "--widths", "8", "--rounds", "1", "--json"
    environment = {"GLOO_SOCKET_IFNAME": "wire"}
    outcome = run(*hosts, "mpistream", "bench", "ddp", *flags, environment=environment)
    (row,) = json.loads(outcome.output().splitlines()[-1])["rows"]
    assert row["step/gloo"] > 0
