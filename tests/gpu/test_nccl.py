"""`algorithm="nccl"`, over the doubles of NCCL and RCCL."""

import ctypes
import gc
import re
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from harness import gpu_double
from harness.configurations import double_row
from harness.exchange import wait_until

import mpistream as ms

CUDA, HIP = (
    [
        replace(row, ranks=3, environment=row.environment | gpu_double.with_nccl(vendor))
        for row in double_row(vendor, "nccl", DEVICES=3)
    ]
    for vendor in ("cuda", "hip")
)
ON_BOTH, ON_CUDA = pytest.mark.rows(*CUDA, *HIP), pytest.mark.rows(*CUDA)
REMOTE_ERROR = 6


def double():
    is_hip = sys.modules["cupy"].cuda.runtime.is_hip
    return ctypes.CDLL("librccl.so.1" if is_hip else "libnccl.so.2")


def matched(init, *arguments, **keywords):
    ms.match(request := init(*arguments, algorithm="nccl", **keywords))
    return request


def summing(ctx, length=5):
    vector = ctx.array(np.full(length, ctx.rank + 1))
    return vector, matched(ctx.comm.allreduce_init, vector, vector)


@ON_BOTH
@pytest.mark.ranks(1, 3)
@pytest.mark.parametrize("layout", ["apart", "in place", "strided on rank 0"])
def test_each_collective(ctx, layout):
    comm, size, block = ctx.comm, ctx.size, 20_000
    given = np.arange(size * size * block, dtype="int32").reshape(size, size, block)

    def array(values):
        if layout == "strided on rank 0" and ctx.rank == 0:
            return ctx.array(np.stack([values, values], -1))[..., 0]
        return ctx.array(values)

    def result(init, send, recv, own=None):
        send, recv = array(send), array(recv)
        if layout == "in place" and own:
            send, recv = own(send, recv)
        before = double().nccl_double_launches()
        request = matched(init, send, recv) if recv.ndim else matched(init, send, root=size - 1)
        ctx.queue.enqueue(request)
        ctx.queue.synchronize()
        assert (request.algorithm, request.transport) == ("nccl", "nccl")
        assert double().nccl_double_launches() == before + 1
        return ctx.read(recv if recv.ndim else send)

    own, total = given[ctx.rank], given.sum(0)
    assert (result(comm.allreduce_init, own, 0 * own, lambda s, _: (s, s)) == total).all()
    share = result(comm.reduce_scatter_init, own, 0 * own[0], lambda s, _: (s, s[ctx.rank]))
    assert (share == total[ctx.rank]).all()
    whole = result(comm.allgather_init, own[ctx.rank], own, lambda _, r: (r[ctx.rank], r))
    assert (whole == given[range(size), range(size)]).all()
    assert (result(comm.bcast_init, own, 0) == given[-1]).all()


@ON_CUDA
@pytest.mark.ranks(3)
def test_each_op_and_dtype(ctx):
    results = {"sum": 9, "prod": 24, "min": 2, "max": 4, "avg": 3}
    dtypes = "int8 uint8 int32 uint32 int64 uint64 float16 float32 float64"
    cases = [("sum", dtype) for dtype in dtypes.split()] + [(op, "float64") for op in results]
    for op, dtype in [*cases, ("avg", "int32"), ("sum", "complex64")]:
        unit = 1 + 1j if dtype == "complex64" else 1
        vector = ctx.array(np.full(3, (ctx.rank + 2) * unit, dtype))
        ctx.run(matched(ctx.comm.allreduce_init, vector, vector, op))
        assert ctx.read(vector).tolist() == [results[op] * unit] * 3, (op, dtype)


@ON_BOTH
@pytest.mark.ranks(3)
@pytest.mark.parametrize("way", ["apart", "together"])
def test_ranks_may_start_and_wait_in_any_order(ctx, way):
    (first, one), (second, other) = summing(ctx), summing(ctx)
    ctx.queue.enqueue_kernel(ctx.kernels.add, second, 10)
    requests = [one, other][:: 1 if ctx.rank else -1]
    if way == "together":
        ctx.queue.enqueue(*requests)
    else:
        for request in requests:
            ctx.queue.enqueue_start(request)
        ctx.queue.enqueue_wait(requests[0])
        ctx.queue.enqueue_wait()
    ctx.queue.enqueue_kernel(ctx.kernels.add, first, 1)
    ctx.queue.synchronize()
    assert (ctx.read(first)[0], ctx.read(second)[0]) == (7, 36)


@ON_BOTH
@pytest.mark.parametrize("is_apart", [False, True])
def test_graphs_replay_it_after_it_is_dropped(ctx, is_apart):
    vector, request = summing(ctx)
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_start(request) if is_apart else ctx.queue.enqueue(request)
        ctx.queue.enqueue_wait()
    del request
    ctx.queue.enqueue_graph(graph, times=4)
    ctx.queue.synchronize()
    assert ctx.read(vector)[0] == 3 * 2**3


@ON_CUDA
def test_a_capture_of_the_users(ctx):
    (vector, request), stream = summing(ctx), ctx.queue.stream
    with stream:
        stream.begin_capture()
        ctx.queue.enqueue_start(request)
        ctx.queue.enqueue_wait(request)
        graph = stream.end_capture()
        graph.launch(), graph.launch()
    ctx.queue.synchronize()
    assert ctx.read(vector)[0] == 6


@ON_CUDA
def test_a_freed_request_finishes_and_gives_its_communicator_back(ctx):
    def communicators():
        gc.collect()
        ctx.queue.synchronize()
        return double().nccl_double_communicators()

    wait_until(lambda: communicators() == 0)
    vector, request = summing(ctx)
    if ctx.rank:
        time.sleep(0.2)
    ctx.queue.enqueue(request)
    request.free()
    wait_until(lambda: communicators() == 0)
    assert ctx.read(vector)[0] == 3


@ON_BOTH
@pytest.mark.parametrize("is_apart", [False, True])
def test_a_peer_that_gives_up_is_not_awaited(ctx, is_apart):
    _, request = summing(ctx)
    if ctx.rank:
        request.free()
        return
    with pytest.raises(ms.PeerError, match="rank 1"):
        ctx.run(request) if is_apart else (ctx.queue.enqueue(request), ctx.queue.synchronize())


@ON_CUDA
def test_nccls_own_error_fails_both_queues(ctx):
    """Rank 1's kernel is held back in its side stream, so the barrier passes and NCCL is stuck."""
    _, request = summing(ctx)
    if ctx.rank == 1:
        request._launcher.communicator.launch = lambda *_: None
        ctx.queue.enqueue_start(request)
        double().nccl_double_inject_error(REMOTE_ERROR)
        wait_until(lambda: request._launcher.abortion)
        double().nccl_double_inject_error(0)
    with pytest.raises(ms.TransportError if ctx.rank else ms.PeerError, match=r"remote process|1"):
        ctx.queue.synchronize() if ctx.rank else ctx.run(request)


@ON_CUDA
def test_a_failure_to_connect_fails_every_match(ctx):
    double().nccl_double_inject_error(REMOTE_ERROR * ctx.rank)
    with pytest.raises(ms.TransportError if ctx.rank else ms.PeerError, match="making a comm"):
        summing(ctx)
    double().nccl_double_inject_error(0)
    ctx.assert_usable()


@ON_CUDA
def test_what_nccl_cannot_do_is_refused(ctx):
    comm, vector, odd = ctx.comm, ctx.array(np.ones(4, "int16")), ctx.array(np.ones(3))
    for init, arguments, keywords, cause in [
        (comm.barrier_init, (), {}, "no barrier"),
        (comm.bcast_init, (np.ones(3),), {}, "not on a GPU"),
        (comm.allreduce_init, (vector, vector), {}, "no 'sum' of int16"),
        (comm.allgather_init, (odd, odd), {}, "equal blocks"),
        (comm.allreduce_init, (odd, odd), {"compressor": ms.compression.Int8()}, "no compressor"),
    ]:
        with pytest.raises(ms.UsageError, match=cause):
            init(*arguments, algorithm="nccl", **keywords)
    with pytest.raises(ms.UsageError, match="not matched"):
        ctx.queue.enqueue(comm.allreduce_init(odd, odd, algorithm="nccl"))


@pytest.fixture
def tuned_for_nccl(ctx, tmp_path, monkeypatch):
    """A model by which NCCL is the fastest for everything."""
    if ctx is not None:
        from mpistream._tuning import model_file
        from mpistream._tuning.model import Classifier, Contest, Range, Subject

        everywhere = Range([1, 1, 0, 1], [8, 8, 1 << 30, 8])
        ranges = {"ring": everywhere, "nccl": everywhere}
        classifier = Classifier(ranges, [1.0] * 4, [], [Contest("nccl", "ring", 1.0, [])])
        model = {Subject("gpu", name): classifier for name in ("allreduce", "allgather")}
        (path := tmp_path / f"{ctx.rank}.json").write_bytes(model_file.encode(model))
        monkeypatch.setenv("MPISTREAM_TUNING", str(path))


@ON_CUDA
@pytest.mark.ranks(2, 3)
@pytest.mark.usefixtures("tuned_for_nccl")
def test_auto_chooses_it_only_for_the_documented_result(ctx):
    def is_chosen(comm, dtype, op=None):
        vector = ctx.array(np.ones(6, dtype))
        arguments = (vector, vector, op) if op else (vector, vector)
        request = (comm.allreduce_init if op else comm.allgather_init)(*arguments)
        ms.match(request)
        return request.algorithm == "nccl"

    with ms.Comm(ctx.mpi) as comm, ms.Comm(ctx.mpi, priority="low") as low:
        assert is_chosen(comm, "float16")
        assert is_chosen(comm, "int64", "max")
        assert is_chosen(comm, "float32", "sum") == (ctx.size == 2)
        for dtype, op in [("float32", "max"), ("float32", "avg"), ("int32", "avg"), ("i2", "sum")]:
            assert not is_chosen(comm, dtype, op)
        assert not is_chosen(low, "float16")
        assert sum(is_chosen(comm, "uint8") for _ in range(16)) == 16 - 2 - (ctx.size == 2)


@ON_CUDA
@pytest.mark.usefixtures("tuned_for_nccl")
def test_ranks_that_share_a_gpu(ctx):
    with ctx.cupy.cuda.Device(0), ms.Comm(ctx.mpi) as comm:
        vector = ctx.array(np.ones(6, "int32"))
        assert comm.allreduce_init(vector, vector).algorithm != "nccl"
        with pytest.raises(ms.Error, match="Duplicate GPU"):
            matched(comm.allreduce_init, vector, vector)


def test_our_constants_and_parameters_are_the_headers():
    from mpistream._runtime import nccl

    folders = (Path(folder, "nvidia/nccl/include/nccl.h") for folder in sys.path)
    header = next(filter(Path.exists, folders)).read_text()
    for name, value in (nccl.DTYPES | nccl.OPS).items():
        assert re.search(rf"\bnccl{name.capitalize()} *= {value},", header), name
    assert "#define NCCL_UNIQUE_ID_BYTES 128" in header
    for function, ours in nccl._PARAMETERS.items():
        theirs = re.search(rf" {function}\(([^)]*)\);", header)[1].split(",")
        is_pointer = [bool(re.search(r"\*|Comm_t|Stream_t", one)) for one in theirs]
        assert is_pointer == [one is ctypes.c_void_p for one in ours], function
        assert ["size_t" in one for one in theirs] == [one is ctypes.c_size_t for one in ours]
