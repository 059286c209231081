"""All-to-allvs whose counts are made in the stream."""

import numpy as np
import pytest

import mpistream as ms

ALGORITHMS = ("direct", "spread", "fast", "auto")
UNTOUCHED = -1


def rows_of(rank, count):
    return (np.arange(count * 3, dtype=np.int64) + (rank << 24)).reshape(count, 3)


def padded(rows, capacity):
    return np.concatenate([rows, np.full((capacity - len(rows), 3), UNTOUCHED)])


def arriving(counts, rank):
    parts = [
        rows_of(one, sum(row[: rank + 1]))[sum(row[:rank]) :] for one, row in enumerate(counts)
    ]
    return np.concatenate(parts)


def loads(size, rows):
    """No rank sends or receives more than `rows`."""
    random = np.random.default_rng(size)
    scattered = random.integers(rows // size, size=(size, size))
    scattered *= random.random((size, size)) < 0.7
    hot_sender, one_receiver, across, nothing = np.zeros((4, size, size), np.int64)
    hot_sender[0] = random.multinomial(rows, np.ones(size) / size)
    one_receiver[:, -1] = rows // size
    across[0, -1] = rows
    return [scattered, hot_sender, nothing, one_receiver, across]


class Exchange:
    """A request whose receive buffer and recv_counts lie between guards."""

    def __init__(self, ctx, rows, algorithm="auto", comm=None, peers=None, dtype=np.int64):
        entries = ctx.size if peers is None else len(peers)
        self.ctx, self.rows = ctx, rows
        self.guarded = ctx.array(np.full((rows + 2, 3), UNTOUCHED))
        self.guarded_counts = ctx.array(np.full(entries + 2, 99, dtype))
        self.recv, self.arrived = self.guarded[1:-1], self.guarded_counts[1:-1]
        self.counts = ctx.array(np.zeros(entries, dtype))
        self.request = (comm or ctx.comm).alltoallv_init(
            ctx.array(rows_of(ctx.rank, rows)),
            self.recv,
            algorithm,
            send_counts=self.counts,
            recv_counts=self.arrived,
            peers=peers,
        )

    def check_loads(self):
        """Runs all the loads with no synchronization between them."""
        ctx, queue, copy = self.ctx, self.ctx.queue, self.ctx.kernels.copy
        ms.match(self.request)
        with queue.record() as graph:
            queue.enqueue(self.request)
        steps = [
            (counts, *map(ctx.array, (counts[ctx.rank], 0 * counts[0], rows_of(0, self.rows))))
            for counts in loads(ctx.size, self.rows)
        ]
        for number, (_, own, arrived, rows) in enumerate(steps):
            queue.enqueue_kernel(ctx.kernels.fill, self.recv, UNTOUCHED)
            queue.enqueue_kernel(copy, self.counts, own)
            if (number + ctx.rank) % 2:
                queue.enqueue_graph(graph)
            else:
                queue.enqueue_start(self.request)
                queue.enqueue_wait(self.request)
            queue.enqueue_kernel(copy, arrived, self.arrived)
            queue.enqueue_kernel(copy, rows, self.recv)
        queue.synchronize()
        for counts, _, arrived, rows in steps:
            assert ctx.read(arrived).tolist() == counts[:, ctx.rank].tolist()
            assert np.array_equal(ctx.read(rows), padded(arriving(counts, ctx.rank), self.rows))
        self.assert_guards_hold()
        self.request.free()

    def run(self, counts):
        counts = self.ctx.array(np.array(counts, self.counts.dtype))
        self.ctx.queue.enqueue_kernel(self.ctx.kernels.copy, self.counts, counts)
        self.ctx.run(self.request)

    def assert_guards_hold(self):
        assert (self.ctx.read(self.guarded)[[0, -1]] == UNTOUCHED).all()
        assert (self.ctx.read(self.guarded_counts)[[0, -1]] == 99).all()


@pytest.mark.ranks(1, 2, 4)
@pytest.mark.parametrize("rows", [40, 24_000])
def test_each_start_reads_the_counts_that_the_stream_has_left(ctx, rows):
    for algorithm in ALGORITHMS:
        Exchange(ctx, rows, algorithm).check_loads()


@pytest.mark.only(name="mpich-mixed-proxy")
@pytest.mark.ranks(4)
@pytest.mark.parametrize("per_node", [2, 3])
def test_auto_takes_fast_for_one_hot_sender_and_direct_for_little(ctx, per_node):
    with ms.Comm(ctx.mpi, ranks_per_node=per_node) as comm:
        Exchange(ctx, 150_000, "fast", comm).check_loads()
        exchange = Exchange(ctx, 150_000, "auto", comm)
        ms.match(exchange.request)
        exchange.run([0, 0, 70_000, 70_000] if ctx.rank == 0 else [0] * 4)
        assert exchange.request.algorithm == "fast" or per_node == 3  # which has a single rail
        exchange.run([1] * 4)
        assert exchange.request.algorithm == "direct"


@pytest.mark.ranks(4)
@pytest.mark.parametrize("rows", [40, 24_000])
def test_the_counts_of_a_large_job_cross_the_network_in_pipes(ctx, rows, monkeypatch):
    monkeypatch.setattr("mpistream._requests.alltoall_streamed._MOST_UNPIPED_RANKS", 1)
    for algorithm in ("auto", "fast"):
        Exchange(ctx, rows, algorithm).check_loads()


@pytest.mark.ranks(4)
def test_a_plan_of_hundreds_of_rounds(ctx, monkeypatch):
    """A GPU fetches such a plan in several parts."""
    monkeypatch.setattr("mpistream.patterns.alltoall._STEP_LIMITS", (256, 256))
    Exchange(ctx, 4000, "fast").check_loads()


@pytest.mark.ranks(2)
def test_it_runs_under_the_checks(ctx, monkeypatch):
    monkeypatch.setenv("MPISTREAM_CHECK", "1")
    with ms.Comm(ctx.mpi) as comm:
        for algorithm in ("auto", "fast"):
            Exchange(ctx, 4000, algorithm, comm).check_loads()


@pytest.mark.ranks(2, 4)
def test_explain_says_who_posts_the_lengths(ctx):
    small, large = Exchange(ctx, 40, "direct").request, Exchange(ctx, 4000, "direct").request
    ms.match(small, large)
    assert small.transport == "+".join(
        sorted({ctx.transport_to(peer) for peer in range(ctx.size) if peer != ctx.rank})
    )
    has_nic = "ofi" in small.transport
    assert ("fixed pieces" if has_nic else "the stream itself") in small.explain()
    assert ("a native thread" if has_nic else "the stream itself") in large.explain()
    with pytest.raises(ms.UsageError, match="set_counts is refused"):
        small.set_counts([0] * ctx.size)


@pytest.mark.ranks(2, 4)
@pytest.mark.parametrize("rows", [60, 16_000])
def test_a_dispatch_and_its_combine_loop_as_one_graph(ctx, rows):
    """Every count grows by one in each replay, and the rows come back to where they were."""
    queue, kernels, replays = ctx.queue, ctx.kernels, 3
    first = np.add.outer(np.arange(ctx.size), 2 * np.arange(ctx.size)) % 4 * (rows // 20)
    dispatch = Exchange(ctx, rows)
    returned, counts_back = ctx.array(0 * rows_of(0, rows)), ctx.array(0 * first[0])
    combine = ctx.comm.alltoallv_init(
        dispatch.recv, returned, send_counts=dispatch.arrived, recv_counts=counts_back
    )
    ms.match(dispatch.request, combine)
    clock, own = ctx.array([0]), ctx.array(first[ctx.rank])
    with queue.record() as layer:
        queue.enqueue_kernel(kernels.add, dispatch.counts, 1)
        queue.enqueue(dispatch.request)
        queue.enqueue_kernel(kernels.add, dispatch.recv, 7)
        queue.enqueue(combine)
        queue.enqueue_kernel(kernels.add, clock, 1)
    queue.enqueue_kernel(kernels.copy, dispatch.counts, own)
    for _ in range(2):
        queue.enqueue_kernel(kernels.fill, clock, 256 - replays)
        queue.enqueue_graph(layer, 10**9, until=clock.view(np.uint8)[1:2])
    queue.enqueue_graph(layer, 2)
    queue.synchronize()
    last = first[ctx.rank] + 2 * replays + 2
    assert ctx.read(counts_back).tolist() == last.tolist()
    assert np.array_equal(ctx.read(returned)[: last.sum()], rows_of(ctx.rank, last.sum()) + 7)
    assert not ctx.read(returned)[last.sum() :].any()


@pytest.mark.only(stream="cuda")
@pytest.mark.ranks(2)
def test_a_graph_that_the_user_captured_takes_new_counts(ctx):
    exchange, stream = Exchange(ctx, 4000), ctx.new_stream()
    ms.match(exchange.request)
    steps = [(counts, ctx.array(counts[ctx.rank])) for counts in loads(ctx.size, 4000)]
    with ms.Queue(stream) as queue, stream:
        stream.begin_capture()
        queue.enqueue(exchange.request)
        graph = stream.end_capture()
        for counts, own in steps:
            ctx.kernels.fill(exchange.recv, UNTOUCHED)
            ctx.kernels.copy(exchange.counts, own)
            graph.launch(stream)
            queue.synchronize()
            assert np.array_equal(ctx.read(exchange.recv), padded(arriving(counts, ctx.rank), 4000))
        del graph


@pytest.mark.ranks(2)
def test_ranks_with_unlike_buffers_layouts_and_dtypes(ctx):
    counts = np.array([[2, 3], [1, 0]])
    capacity = 12 if ctx.rank else 6000  # so that only some pipes are small
    whole = ctx.array(np.full((2 * capacity, 3), UNTOUCHED))
    backwards = ctx.array(counts[ctx.rank, ::-1].astype(np.int32 if ctx.rank else np.uint8))
    arrived = ctx.array(np.zeros((2, 2), np.uint64 if ctx.rank else np.int16))
    arguments = {"send_counts": backwards[::-1], "recv_counts": arrived[:, 1]}
    source = ctx.array(np.asfortranarray(rows_of(ctx.rank, capacity)))
    strided = ctx.comm.alltoallv_init(source, whole[::2], **arguments)
    same, both = ctx.array(rows_of(ctx.rank, 5)), ctx.array(counts[ctx.rank])
    in_place = ctx.comm.alltoallv_init(same, same, send_counts=both, recv_counts=both)
    odd, sizes = ctx.array(np.zeros(4 * ctx.rank, np.uint8)), ctx.array([0, 3 - 3 * ctx.rank])
    lopsided = ctx.comm.alltoallv_init(
        ctx.array(np.ones(3 - 3 * ctx.rank, np.uint8)), odd, send_counts=sizes, recv_counts=sizes
    )
    ms.match(strided, in_place, lopsided)
    ctx.run(strided, in_place, lopsided)

    expected = arriving(counts, ctx.rank)
    assert np.array_equal(ctx.read(whole)[::2], padded(expected, capacity))
    assert (ctx.read(whole)[1::2] == UNTOUCHED).all()
    assert ctx.read(arrived).T.tolist() == [[0, 0], counts[:, ctx.rank].tolist()]
    assert np.array_equal(ctx.read(same), np.concatenate([expected, rows_of(ctx.rank, 5)[3:]]))
    assert ctx.read(both).tolist() == counts[:, ctx.rank].tolist()
    assert ctx.read(odd).tolist() == [1, 1, 1, 0] * ctx.rank


@pytest.mark.ranks(2)
@pytest.mark.parametrize("algorithm", ["direct", "fast"])
def test_stats_count_the_true_lengths(ctx, algorithm):
    exchange, note_bytes = Exchange(ctx, 4000, algorithm), 32
    ms.match(exchange.request)
    totals = []
    for count in (5, 900):
        before = ctx.comm.stats()
        exchange.run([count, count])
        moved = ctx.comm.stats() - before
        assert moved.bytes_sent[ctx.right] == moved.bytes_received[ctx.right]
        totals.append(moved.bytes_sent[ctx.right] - 24 * count)
    assert totals[0] == totals[1] >= note_bytes


@pytest.mark.ranks(4)
@pytest.mark.parametrize("rows", [30, 6000])
def test_neighbours_need_no_other_rank(ctx, rows):
    """Ranks 0, 2 and 3 form a line, and rank 1 makes no call at all."""
    lists = {0: [2], 2: [3, 2, 0], 3: [2]}

    def count(sender, receiver, step):
        return (sender + 2 * receiver + step) % 4 * (rows // 10)

    def block(sender, step):
        own = lists[sender]
        *earlier, mine = [count(sender, one, step) for one in own[: own.index(ctx.rank) + 1]]
        return rows_of(sender, sum(earlier) + mine)[sum(earlier) :]

    if peers := lists.get(ctx.rank):
        both = [Exchange(ctx, rows, algorithm, peers=peers) for algorithm in ("auto", "spread")]
        ms.match(*[one.request for one in both][:: -1 if ctx.rank == 2 else 1])
        for step, exchange in enumerate(2 * both):
            ctx.queue.enqueue_kernel(ctx.kernels.fill, exchange.recv, UNTOUCHED)
            exchange.run([count(ctx.rank, peer, step) for peer in peers])
            blocks = [block(peer, step) for peer in peers]
            assert ctx.read(exchange.arrived).tolist() == list(map(len, blocks))
            assert np.array_equal(ctx.read(exchange.recv), padded(np.concatenate(blocks), rows))
    alone = Exchange(ctx, 2, peers=[])
    ms.match(alone.request)
    ctx.run(alone.request)
    ms.match(barrier := ctx.comm.barrier_init())  # the collectives are still in step
    ctx.run(barrier)


@pytest.mark.ranks(2, 4)
@pytest.mark.parametrize(("rows", "bad"), [(20_000, -3), (10, 2**63 - 1), (10, 9)])
def test_a_bad_count_fails_every_queue_and_is_named(ctx, rows, bad):
    exchange, counts = Exchange(ctx, rows), [2] * ctx.size
    ms.match(exchange.request)
    if ctx.rank == 1:
        counts[1] = bad
    words = "must not be negative" if bad == -3 else f"overflow the send buffer's {rows}"
    with pytest.raises(ms.UsageError, match=rf"on rank 1, send_counts\[1\] is {bad}, .*{words}"):
        exchange.run(counts)
    assert (ctx.read(exchange.guarded) == UNTOUCHED).all()
    assert (ctx.read(exchange.guarded_counts) == 99).all()


@pytest.mark.ranks(2, 4)
@pytest.mark.parametrize("rows", [10, 20_000])
def test_rows_that_do_not_fit_fail_their_receiver_and_then_the_rest(ctx, rows):
    exchange, last = Exchange(ctx, rows), ctx.size - 1
    ms.match(exchange.request)
    words = f"rank {last} sends {rows} rows to rank 0, which after {last} .* buffer's {rows}"

    def run_twice():  # A sender may finish the start that its receiver fails.
        for _ in range(2):
            exchange.run([rows if ctx.rank == last else 1] + [0] * last)

    with pytest.raises(
        ms.PeerError if ctx.rank else ms.UsageError, match=None if ctx.rank else words
    ):
        run_twice()
    assert (ctx.read(exchange.guarded) == UNTOUCHED).all()
    exchange.assert_guards_hold()


@pytest.mark.ranks(2)
def test_a_small_receiver_survives_a_large_block(ctx):
    send, recv = ctx.array(np.ones(50_000, np.int64)), ctx.array(np.zeros(8, np.int64))
    sent, arrived = ctx.array([0, 50_000 * (1 - ctx.rank)]), ctx.array([0, 0])
    request = ctx.comm.alltoallv_init(send, recv[:4], send_counts=sent, recv_counts=arrived)
    ms.match(request)
    with ctx.queue.record() as graph:
        ctx.queue.enqueue(request)
    ctx.queue.enqueue_graph(graph, 2)
    with pytest.raises(ms.UsageError if ctx.rank else ms.PeerError):
        ctx.queue.synchronize()
    assert not ctx.read(recv).any()


@pytest.mark.only(transport="shm")
@pytest.mark.ranks(1)
def test_a_count_that_recv_counts_cannot_hold_is_refused(ctx):
    send, recv = (ctx.array(np.zeros(200)) for _ in range(2))
    counts = {"send_counts": ctx.array([128]), "recv_counts": ctx.array(np.zeros(1, np.int8))}
    ms.match(request := ctx.comm.alltoallv_init(send, recv, **counts))
    with pytest.raises(ms.UsageError, match=r"128 rows .* the dtype of recv_counts"):
        ctx.run(request)


@pytest.mark.only(stream="host", transport="shm")
def test_bad_arguments_are_named(ctx):
    send, recv = np.zeros((2, 4, 2), np.int64)
    good = {"send_counts": np.zeros(2, int), "recv_counts": np.zeros(2, int)}
    for change, words in [
        ({"recv_counts": None}, "need recv_counts"),
        ({"send_counts": np.zeros(2)}, "send_counts has dtype float64"),
        ({"send_counts": np.zeros(2, ">i8")}, "byte order"),
        ({"send_counts": np.zeros(3, int)}, "one count for each of the 2 peers"),
        ({"send_counts": np.zeros(17, np.uint8)[1:].view(int)}, "not aligned"),
        ({"recv_counts": recv[0]}, "overlaps the receive buffer"),
    ]:
        with pytest.raises(ms.UsageError if ctx.rank else ms.MatchError, match=words):
            ms.match(ctx.comm.alltoallv_init(send, recv, **good | (change if ctx.rank else {})))
    with pytest.raises(ms.MatchError, match="made in the stream"):
        ms.match(ctx.comm.alltoallv_init(send, recv, **good if ctx.rank else {}))
    for change, words in [
        ({"peers": [0, 2]}, "a peer"),
        ({"peers": 1}, "a list of ranks"),
        ({"peers": [ctx.right] * 2}, f"rank {ctx.right} more than once"),
        ({"peers": [0, 1], "algorithm": "fast"}, "takes no peers"),
        ({"peers": [0, 1], "send_counts": None}, "need send_counts"),
    ]:
        with pytest.raises(ms.UsageError, match=words):
            ctx.comm.alltoallv_init(send, recv, **good | change)
    rows = np.zeros((2, 4, 2 + ctx.rank))
    with pytest.raises(
        ms.MatchError, match=r"shape \(2,\).*shape \(3,\)|shape \(3,\).*shape \(2,\)"
    ):
        ms.match(ctx.comm.alltoallv_init(*rows, **good, peers=[0, 1]))
    ctx.assert_usable()
