"""All-to-alls: fixed blocks, and counts that change."""

import ctypes
import mmap
import os

import numpy as np
import pytest

import mpistream as ms

ALGORITHMS = ("direct", "spread", "fast", "auto")
UNTOUCHED = -1


def rows_of(rank, count, width=3):
    return (np.arange(count * width, dtype=np.int64) + (rank << 24)).reshape(count, width)


def expected_rows(counts, rank, capacity, width=3):
    parts = []
    for sender, row in enumerate(counts):
        parts.append(rows_of(sender, sum(row[: rank + 1]), width)[sum(row[:rank]) :])
    rows = np.concatenate(parts)
    return np.concatenate([rows, np.full((capacity - len(rows), width), UNTOUCHED)])


def loads(size, rows):
    """No rank sends or receives more than `rows`."""
    random = np.random.default_rng(size)
    scattered = random.integers(rows // size // 8, size=(size, size))
    scattered *= random.random((size, size)) < 0.7
    hot_sender, one_receiver, across = np.zeros((3, size, size), int)
    hot_sender[0] = random.multinomial(rows, np.ones(size) / size)
    one_receiver[:, -1] = rows // size // 4
    across[0, -1] = rows
    return [scattered, hot_sender, np.zeros((size, size), int), one_receiver, across]


def matched(ctx, rows, algorithm="fast", comm=None):
    send, recv = (
        ctx.array(rows_of(ctx.rank, rows)),
        ctx.array(np.full((rows, 3), UNTOUCHED, np.int64)),
    )
    request = (comm or ctx.comm).alltoallv_init(send, recv, algorithm)
    ms.match(request)
    return request, recv


def check_loads(ctx, comm, algorithm, rows):
    request, recv = matched(ctx, rows, algorithm, comm)
    for counts in loads(ctx.size, rows):
        assert request.set_counts(counts[ctx.rank]).tolist() == counts[:, ctx.rank].tolist()
        assert len(set(ctx.mpi.allgather(request.algorithm))) == 1
        assert request.algorithm in (ALGORITHMS[:3] if algorithm == "auto" else [algorithm])
        ctx.queue.enqueue_kernel(ctx.kernels.fill, recv, UNTOUCHED)
        ctx.run(request)
        assert np.array_equal(ctx.read(recv), expected_rows(counts, ctx.rank, rows))
    request.free()


@pytest.mark.ranks(1, 4)
def test_new_counts_need_no_new_match(ctx):
    for algorithm in ALGORITHMS:
        # With pairs of ranks as nodes, FAST then takes three steps, and reuses its staging.
        check_loads(ctx, ctx.comm, algorithm, rows=48_000 if algorithm == "fast" else 3000)


@pytest.mark.only(name="mpich-mixed-proxy")
@pytest.mark.ranks(4)
@pytest.mark.parametrize("per_node", [2, 3])
def test_long_messages_between_even_and_uneven_nodes(ctx, per_node):
    with ms.Comm(ctx.mpi, ranks_per_node=per_node) as comm:
        for algorithm in ALGORITHMS:
            check_loads(ctx, comm, algorithm, rows=150_000)


@pytest.mark.ranks(3)
def test_starts_in_flight_and_replays_keep_the_counts_that_they_were_enqueued_with(ctx):
    rows = 600
    send, recv = ctx.array(rows_of(ctx.rank, rows)), ctx.array(np.zeros((rows, 3), np.int64))
    request = ctx.comm.alltoallv_init(send, recv, "fast")
    other, other_recv = matched(ctx, rows, "spread")
    steps = loads(ctx.size, rows)
    other.set_counts(steps[0][ctx.rank], recv_counts=ctx.array(steps[0][:, ctx.rank]))
    request.set_counts(steps[0][ctx.rank].tolist())
    ms.match(request)
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_start(request)
        ctx.queue.enqueue_wait(request)
    results = [ctx.array(np.zeros((rows, 3), np.int64)) for _ in steps]

    for number, result in enumerate(results):
        ctx.queue.enqueue_kernel(ctx.kernels.fill, recv, UNTOUCHED)
        is_replay = (number + ctx.rank) % 2
        if number == ctx.rank % 2:  # so the ranks start the two requests in different orders
            ctx.queue.enqueue_start(other)
        if is_replay:
            ctx.queue.enqueue_graph(graph)
        else:
            ctx.queue.enqueue_start(request)
        request.set_counts(steps[(number + 1) % len(steps)][ctx.rank])
        if not is_replay:
            ctx.queue.enqueue_wait(request)
        ctx.queue.enqueue_kernel(ctx.kernels.copy, result, recv)
    ctx.queue.enqueue_wait(other)
    ctx.queue.synchronize()
    for counts, result in zip([steps[0], *steps], [other_recv, *results], strict=True):
        assert np.array_equal(ctx.read(result), expected_rows(counts, ctx.rank, rows))


@pytest.mark.only(stream="host", mpi="mpich", transport="proxy")
@pytest.mark.ranks(3)
def test_set_counts_never_waits_for_the_stream(ctx, hold):
    request, recv = matched(ctx, 600)
    results = []
    release = hold(ctx.queue)
    for counts in loads(ctx.size, 600):
        request.set_counts(counts[ctx.rank])
        ctx.queue.enqueue_kernel(recv.fill, UNTOUCHED)
        ctx.queue.enqueue_start(request)
        ctx.queue.enqueue_wait(request)
        ctx.queue.enqueue_kernel(lambda: results.append(recv.copy()))
    request.free()
    release()
    ctx.queue.synchronize()
    for counts, result in zip(loads(ctx.size, 600), results, strict=True):
        assert np.array_equal(result, expected_rows(counts, ctx.rank, 600))


@pytest.mark.ranks(3)
def test_fixed_blocks(ctx):
    block = 700
    counts = np.full((ctx.size, ctx.size), block)
    rows = block * ctx.size
    for algorithm, memory in zip(ALGORITHMS, ("comm", "ordinary") * 2, strict=True):
        send = ctx.array(rows_of(ctx.rank, rows))
        recv = ctx.array(np.zeros((ctx.size, block, 3), np.int64), memory)
        with ctx.comm.alltoall_init(send, recv, algorithm) as request:
            ms.match(request)
            for _ in range(2):
                ctx.queue.enqueue_kernel(ctx.kernels.fill, recv, UNTOUCHED)
                ctx.run(request)
                assert np.array_equal(
                    ctx.read(recv).reshape(-1, 3), expected_rows(counts, ctx.rank, rows)
                )


@pytest.mark.only(transport="shm")
@pytest.mark.ranks(2)
def test_layouts_empty_buffers_and_in_place(ctx):
    counts = np.array([[2, 3], [1, 0]])
    whole = ctx.array(np.full((12, 3), UNTOUCHED, np.int64))
    strided = ctx.comm.alltoallv_init(
        ctx.array(np.asfortranarray(rows_of(ctx.rank, 5))), whole[::2]
    )
    same = ctx.array(rows_of(ctx.rank, 5))
    in_place = ctx.comm.alltoallv_init(same, same)
    blocks = ctx.array(rows_of(ctx.rank, 4))
    fixed_in_place = ctx.comm.alltoall_init(blocks, blocks)
    gathered = ctx.array(np.zeros(2 * ctx.rank, np.complex64))
    lopsided = ctx.comm.alltoallv_init(
        ctx.array(np.full(2 - 2 * ctx.rank, 1j, np.complex64)), gathered
    )
    nothing = ctx.comm.alltoall_init(ctx.array(np.zeros(0)), ctx.array(np.zeros(0)))
    requests = strided, in_place, fixed_in_place, lopsided, nothing
    ms.match(*requests)
    with pytest.raises(ms.UsageError, match="call set_counts first"):
        ctx.queue.enqueue_start(strided)
    strided.set_counts(counts[ctx.rank])
    in_place.set_counts(counts[ctx.rank].astype(np.float32))
    lopsided.set_counts([0, 2 - 2 * ctx.rank])
    ctx.run(*requests)

    expected = expected_rows(counts, ctx.rank, 6)
    assert np.array_equal(ctx.read(whole)[::2], expected)
    assert (ctx.read(whole)[1::2] == UNTOUCHED).all()
    assert np.array_equal(ctx.read(same), np.concatenate([expected[:3], rows_of(ctx.rank, 5)[3:]]))
    assert np.array_equal(ctx.read(blocks), expected_rows(np.full((2, 2), 2), ctx.rank, 4))
    assert (ctx.read(gathered) == 1j).all()


on_both_mpis = pytest.mark.only(stream="host", transport="shm")
each_way = pytest.mark.parametrize("way", ["shared memory", "table", "columns"])


def send_counts_by(way, ctx, monkeypatch):
    """The ways of ranks on several nodes, and of hundreds of them."""
    if way != "shared memory":
        monkeypatch.setattr(ctx.comm._open_context().lines, "board", None)
    if way == "columns":
        monkeypatch.setattr("mpistream._requests.alltoall_exchange._MOST_TABLED_RANKS", 1)


@on_both_mpis
@pytest.mark.ranks(4)
@pytest.mark.parametrize("per_node", [1, 2, 3, 4])
def test_on_many_ranks_no_algorithm_holds_the_matrix(ctx, per_node, monkeypatch):
    with ms.Comm(ctx.mpi, transport="auto", ranks_per_node=per_node) as comm:
        lines = comm._open_context().lines
        monkeypatch.setattr(lines, "board", None)
        monkeypatch.setattr("mpistream._requests.alltoall_exchange._MOST_TABLED_RANKS", 2)
        for algorithm in ALGORITHMS:
            check_loads(ctx, comm, algorithm, rows=48_000)
            assert "table" not in vars(lines)
        monkeypatch.undo()


@on_both_mpis
def test_mpi_makes_progress_while_set_counts_waits(ctx):
    request, _ = matched(ctx, 4)
    message = np.full(1 << 17, ctx.rank)
    if ctx.rank == 0:
        ctx.mpi.Ssend(message, 1)
        request.set_counts([1, 1])
    else:
        receive = ctx.mpi.Irecv(message, 0)
        request.set_counts([1, 1])
        receive.Wait()
    assert not message.any()


@on_both_mpis
def test_counts_that_a_rank_gave_up_on_are_not_overwritten(ctx, monkeypatch):
    with ms.Comm(ctx.mpi) as comm:
        requests = [matched(ctx, 9, comm=comm)[0] for _ in range(4)]
        if ctx.rank == 0:
            with monkeypatch.context() as patch:
                patch.setenv("MPISTREAM_TIMEOUT", "0.01")
                for number, request in enumerate(requests[:3]):
                    with pytest.raises(ms.Timeout):
                        request.set_counts([0, 5 + number])
        ctx.barrier()
        if ctx.rank == 1:
            assert requests[0].set_counts([1, 1]).tolist() == [5, 1]
        assert requests[3].set_counts([2, 2]).tolist() == [2, 2]


@on_both_mpis
@each_way
@pytest.mark.ranks(3)
def test_one_ranks_bad_counts_raise_on_all_and_keep_the_old(ctx, way, monkeypatch):
    send_counts_by(way, ctx, monkeypatch)
    request, recv = matched(ctx, 10)
    other, _ = matched(ctx, 10, "direct")
    counts = np.array([[1, 2, 3], [3, 0, 2], [2, 2, 1]])
    request.set_counts(counts[ctx.rank])
    for arguments, message in [
        (([1, -1, 0],), r"send_counts\[1\] is -1, but must not be negative"),
        (([1, 0.5, 0],), r"send_counts\[1\] is 0.5, but must be an integer"),
        (([1, None, 0],), "must be an integer"),
        (("abc",), "must be an integer"),
        (([1, 1],), "one count for each of the 3 ranks"),
        ((3,), "one count for each of the 3 ranks"),
        (([4, 4, 3],), "11 rows, which would overflow the send buffer's 10"),
        (([1 << 62] * 3,), "overflow the send buffer"),
        (([1 << 70, 0, 0],), "overflow 64 bits"),
        (([9, 0, 0],), "11 rows, which would overflow the receive buffer's 10"),
        (([1, 1, 1], [1, 1, 2]), r"recv_counts\[2\] is 2, but rank 2 sends 1"),
        (([1, 1, 1], [1, -1, 1]), r"recv_counts\[1\] is -1, but must not be negative"),
        (([1, 1, 1], [1, 1]), "recv_counts has shape"),
    ]:
        with pytest.raises(ms.UsageError, match=message):
            request.set_counts(*arguments if ctx.rank == 1 else [[1, 1, 1]])
    with pytest.raises(ms.MatchError, match=r"number 1, .* number 2"):
        (other if ctx.rank == 2 else request).set_counts([1, 1, 1])
    if ctx.rank == 0:
        other.free()
    with pytest.raises(ms.UsageError, match="freed"):
        other.set_counts([1, 1, 1])
    ctx.run(request)
    assert np.array_equal(recv, expected_rows(counts, ctx.rank, 10))


@on_both_mpis
@pytest.mark.parametrize("way", ["shared memory", "table"])
def test_ranks_never_run_different_plans(ctx, way, monkeypatch):
    send_counts_by(way, ctx, monkeypatch)
    request, recv = matched(ctx, 4)
    request.set_counts([1, 1])
    if ctx.rank == 0:
        ctx.queue.enqueue_start(request)
    with pytest.raises(ms.MatchError, match=r"after 1 starts, but .* after 0 starts"):
        request.set_counts([2, 2])
    if ctx.rank == 1:
        ctx.queue.enqueue_start(request)
    ctx.queue.enqueue_wait(request)
    ctx.queue.synchronize()
    assert np.array_equal(recv, expected_rows(np.ones((2, 2), int), ctx.rank, 4))

    if ctx.rank == 0:
        with monkeypatch.context() as patch:
            patch.setenv("MPISTREAM_TIMEOUT", "0.05")
            with pytest.raises(ms.Timeout):
                request.set_counts([2, 2])
    ctx.barrier()
    if ctx.rank == 1:
        request.set_counts([2, 2])
    ctx.barrier()
    with pytest.raises(ms.PeerError if ctx.rank else ms.UsageError, match="freed"):
        ctx.run(request)


@on_both_mpis
def test_bad_requests_fail_on_every_rank(ctx):
    rows, vector, fixed = np.zeros((4, 2)), ctx.comm.alltoallv_init, ctx.comm.alltoall_init
    for init, arguments, error, message in [
        (vector, (rows, np.zeros((4, 2)), "ring"), ms.UsageError, "'direct', 'spread', 'fast'"),
        (vector, (rows, np.zeros((4, 2), int)), ms.UsageError, "float64.*int64"),
        (vector, (rows, np.zeros((4, 3))), ms.UsageError, r"\(2,\).*\(3,\)"),
        (vector, (np.zeros(()), np.zeros(())), ms.UsageError, "axis"),
        (fixed, (rows, np.zeros(6)), ms.UsageError, "8 elements.*6"),
        (fixed, (np.zeros(3), np.zeros(3)), ms.UsageError, "2 ranks"),
        (vector, (rows, np.zeros((4, 2)), "spread"), ms.MatchError, "auto.*spread"),
        (vector, (np.zeros((4, 3)), np.zeros((4, 3))), ms.MatchError, r"\(2,\).*\(3,\)"),
        (fixed, (np.zeros(2), np.zeros(2)), ms.MatchError, "8 x float64.*2 x float64"),
    ]:
        with pytest.raises(error if ctx.rank else ms.MatchError, match=message):
            ms.match(init(*arguments if ctx.rank else (rows, np.zeros((4, 2)))))
    with pytest.raises(ms.MatchError, match=r"direct.*fast"):
        vector(rows, np.zeros((4, 2)), "fast" if ctx.rank else "direct").set_counts([1, 1])
    ctx.assert_usable()


def hollow(size, marks):
    """Bytes whose chunks all share one chunk of memory, except for those with a mark in them.

    Touching gigabytes of new pages can take a virtual machine half a minute.
    """
    chunk, map_fixed = 1 << 22, 0x10
    array = np.frombuffer(mmap.mmap(-1, size), np.uint8)
    shared = os.memfd_create("hollow")
    os.ftruncate(shared, chunk)
    remap = ctypes.CDLL(None).mmap
    remap.restype = ctypes.c_void_p
    how = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | mmap.MAP_POPULATE | map_fixed, shared
    for index in set(range(size // chunk)) - {mark // chunk for mark in marks}:
        address = array.ctypes.data + index * chunk
        mapped = remap(ctypes.c_void_p(address), ctypes.c_size_t(chunk), *how, ctypes.c_long(0))
        assert mapped == address
    os.close(shared)
    return array


@pytest.mark.only(name="mpich-shm")
def test_more_than_2_gib(ctx):
    count = 2**31 + 8
    marks = [0, 2**30 - 1, 2**30, 2**31 - 1, 2**31, count - 1]
    values = list(range(1, len(marks) + 1))
    send, recv = hollow(count, marks), hollow(count, marks)
    send[marks] = values
    with ctx.comm.alltoallv_init(send, recv, "fast") as request:
        ms.match(request)
        received = request.set_counts([0, count * (ctx.rank == 0)])
        ctx.run(request)
    if ctx.rank == 1:
        assert received.tolist() == [count, 0]
        assert recv[marks].tolist() == values
        assert np.count_nonzero(recv) == len(marks)
