"""The collectives, against NumPy on every rank's input."""

import time
import weakref

import numpy as np
import pytest

import mpistream as ms

OURS = ["ring", "recursive", "hierarchical-ring", "hierarchical-recursive"]
ALGORITHMS = [*OURS, "mpi"]
GUARD = -7


def vector(rank, length, step=0):
    period = np.arange(1, 1010, dtype=np.int32) * (rank + 1) + step
    return np.tile(period, length // len(period) + 1)[:length]


def block(ctx, whole, rank=None):
    return np.array_split(whole, ctx.size)[ctx.rank if rank is None else rank]


def total(ctx, length, step=0):
    return vector(ctx.size * (ctx.size + 1) // 2 - 1, length, ctx.size * step)


def gathered(ctx, length):
    return np.concatenate([block(ctx, vector(rank, length), rank) for rank in range(ctx.size)])


def every_collective(ctx, length, algorithm, memory):
    """Each as (request, array, what it must come to hold). The arrays end in a guard."""
    comm, mine, root = ctx.comm, vector(ctx.rank, length), ctx.size - 1

    def case(init, expected, *before, initial=None, **options):
        initial = np.zeros_like(expected) if initial is None else initial
        result = ctx.array(np.append(initial, np.int32(GUARD)), memory)
        request = init(*before, result[:-1], algorithm=algorithm, **options)
        return request, result, np.append(expected, GUARD)

    source, part = ctx.array(mine, memory), ctx.array(block(ctx, mine), memory)
    return [
        case(comm.allreduce_init, total(ctx, length), source),
        case(comm.reduce_scatter_init, block(ctx, total(ctx, length)), source),
        case(comm.allgather_init, gathered(ctx, length), part),
        case(comm.bcast_init, vector(root, length), initial=mine, root=root),
    ]


@pytest.mark.ranks(1, 2, 3, 4)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_results_with_several_in_flight_in_different_orders(ctx, algorithm):
    for length, memory in [(0, "comm"), (3, "ordinary"), (5003, "comm")]:
        cases = every_collective(ctx, length, algorithm, memory)
        requests = [request for request, _, _ in cases] + [ctx.comm.barrier_init(algorithm)]
        ms.match(*requests)
        assert {request.algorithm for request in requests} == {algorithm}
        turned = requests[ctx.rank :] + requests[: ctx.rank]
        ctx.queue.enqueue_start(*turned)
        for request in reversed(turned):
            ctx.queue.enqueue_wait(request)
        ctx.queue.synchronize()
        for request, result, expected in cases:
            assert np.array_equal(ctx.read(result), expected), (request, length)
        for request in requests:
            request.free()


@pytest.mark.only(mpi="mpich")
@pytest.mark.ranks(4)
def test_long_vectors_pass_through_pipes_in_pieces(ctx):
    has_two_levels = ctx.transport_to(ctx.rank ^ 1) != ctx.transport_to(ctx.rank ^ 2)
    algorithm = "hierarchical-recursive" if has_two_levels else "ring"
    length = 5_000_011 if ctx.queue.stream is None else 70_001  # a GPU's double is slow
    cases = every_collective(ctx, length, algorithm, "ordinary")
    ms.match(*(request for request, _, _ in cases))
    for request, result, expected in cases:
        ctx.run(request)
        assert np.array_equal(ctx.read(result), expected), request


@pytest.mark.only(stream="host")
@pytest.mark.ranks(4)
def test_a_few_huge_elements(ctx):
    dtype = np.dtype("S1500000")
    whole = np.zeros(5, dtype)
    block(ctx, whole)[:] = bytes([65 + ctx.rank]) * dtype.itemsize
    allgather = ctx.comm.allgather_init(whole, whole, algorithm="ring")
    ms.match(allgather)
    ctx.run(allgather)
    assert whole.tobytes() == b"".join(bytes([letter]) * dtype.itemsize for letter in b"AABCD")


@pytest.mark.only(transport="shm", stream="host")
@pytest.mark.parametrize("source", ["comm", "ordinary"])
@pytest.mark.parametrize("target", ["comm", "ordinary"])
@pytest.mark.parametrize("length", [200_001, 2_200_001])
def test_every_path_on_a_node(ctx, source, target, length):
    mine, part = (
        ctx.array(a, source)
        for a in (vector(ctx.rank, length), block(ctx, vector(ctx.rank, length)))
    )
    sums, whole = (ctx.array(np.zeros(length, np.int32), target) for _ in range(2))
    requests = ctx.comm.allreduce_init(mine, sums), ctx.comm.allgather_init(part, whole)
    ms.match(*requests)
    for step in range(3):
        ctx.run(*requests)
        assert np.array_equal(sums, total(ctx, length, step))
        assert np.array_equal(whole, gathered(ctx, length) + step)
        mine += 1
        part += 1
    is_long = length > 2**21  # Shorter shares are faster through a ring.
    assert ("read directly" in requests[0].explain()) == (source == "comm" and is_long)


@pytest.mark.ranks(2, 4)
@pytest.mark.parametrize(("algorithm", "length"), [("auto", 1), ("ring", 3000), ("mpi", 10)])
def test_each_replay_sees_its_own_step(ctx, algorithm, length):
    steps = 12
    mine, result = (ctx.array(np.zeros(length, np.int64), "comm") for _ in range(2))
    log = ctx.array(np.zeros(steps + 1, np.int64))
    allreduce = ctx.comm.allreduce_init(mine, result, algorithm=algorithm)
    ms.match(allreduce)
    with ctx.queue.record() as step:
        ctx.queue.enqueue_kernel(ctx.kernels.add, mine, 1)
        ctx.queue.enqueue_start(allreduce)
        ctx.queue.enqueue_wait(allreduce)
        ctx.queue.enqueue_kernel(ctx.kernels.append, log, result)
    time.sleep(0.02 * (ctx.rank == 1))
    ctx.queue.enqueue_graph(step, times=steps)
    ctx.queue.synchronize()
    assert ctx.read(log)[1:].tolist() == [ctx.size * (n + 1) for n in range(steps)]


@pytest.mark.only(transport="shm", stream="host")
def test_matches_on_two_comms_may_be_awaited_in_any_order(ctx):
    comms = ctx.comm, ms.Comm(ctx.mpi)
    barriers = [comm.barrier_init("mpi") for comm in comms]
    matchings = [ms.imatch(barrier) for barrier in barriers]
    for matching in matchings[:: -1 if ctx.rank else 1]:
        matching.wait()
    ctx.run(*barriers)


@pytest.mark.ranks(3)
def test_a_barrier_holds_until_the_last_rank_starts(ctx):
    barrier = ctx.comm.barrier_init()
    ms.match(barrier)
    if ctx.rank != 2:
        ctx.queue.enqueue_start(barrier)
        ctx.queue.enqueue_wait(barrier)
        with pytest.raises(ms.Timeout, match=r"barrier, .* rank \d"):
            ctx.queue.synchronize(timeout=0.05)
    ctx.barrier()
    ctx.run(barrier) if ctx.rank == 2 else ctx.queue.synchronize()


@pytest.mark.ranks(4)
@pytest.mark.parametrize("algorithm", ["ring", "mpi"])
def test_a_failure_reaches_every_rank(ctx, algorithm):
    data = ctx.array(vector(ctx.rank, 9000), "comm")
    allreduce = ctx.comm.allreduce_init(data, data, algorithm=algorithm)
    ms.match(allreduce)
    ctx.barrier()
    if ctx.rank == 0:
        allreduce.free()
    else:
        with pytest.raises(ms.PeerError, match="all-reduce"):
            ctx.run(allreduce)
    ctx.barrier()


@pytest.mark.only(transport="shm")
@pytest.mark.ranks(1, 2, 3)
@pytest.mark.parametrize("algorithm", ["ring", "hierarchical-recursive", "mpi"])
def test_in_place(ctx, algorithm):
    for length in (7, 3001):
        mine, sums = vector(ctx.rank, length), total(ctx, length)
        own = block(ctx, np.arange(length))
        own = slice(own[0], own[-1] + 1)
        scattered = mine.copy()
        scattered[own] = sums[own]
        for init, view, expected in [
            (ctx.comm.allreduce_init, lambda a: (a, a), sums),
            (ctx.comm.allgather_init, lambda a: (a, a), gathered(ctx, length)),
            (ctx.comm.allgather_init, lambda a, own=own: (a[own], a), gathered(ctx, length)),
            (ctx.comm.reduce_scatter_init, lambda a: (a, a), scattered),
            (ctx.comm.reduce_scatter_init, lambda a, own=own: (a, a[own]), scattered),
        ]:
            array = ctx.array(mine, "comm")
            with init(*view(array), algorithm=algorithm) as request:
                ms.match(request)
                ctx.run(request)
            assert np.array_equal(ctx.read(array), expected), request


@pytest.mark.only(transport="shm")
@pytest.mark.parametrize("algorithm", ["auto", "mpi"])
def test_buffers_may_be_strided_overlap_or_be_in_place_on_one_rank(ctx, algorithm):
    comm, shape = ctx.comm, (40, 50)
    mine, sums = vector(ctx.rank, 2000), total(ctx, 2000)

    def run(init, *buffers):
        with init(*buffers, algorithm=algorithm) as request:
            ms.match(request)
            ctx.run(request)

    def fortran(values):
        return ctx.array(np.asfortranarray(values.reshape(shape)))

    for source, result in [
        (fortran(mine), fortran(0 * mine)),
        (ctx.array(mine), fortran(0 * mine)),
    ]:
        run(comm.allreduce_init, source, result)
        assert np.array_equal(ctx.read(result).ravel(), sums)
    for init, expected in [(comm.allreduce_init, sums), (comm.allgather_init, gathered(ctx, 2000))]:
        both = fortran(mine)
        run(init, both, both)
        assert np.array_equal(ctx.read(both).ravel(), expected)

    spread = ctx.array(np.repeat(mine, 2))
    run(comm.bcast_init, spread[::2])
    assert np.array_equal(ctx.read(spread), np.stack([vector(0, 2000), mine], 1).ravel())

    halves = ctx.array(np.full(4, ctx.rank + 1, np.float16))
    run(comm.allgather_init, halves, halves)
    assert ctx.read(halves).tolist() == [1, 1, 2, 2]

    array = ctx.array(mine)
    run(comm.reduce_scatter_init, array, array[:1000])  # as MPI has it
    assert np.array_equal(ctx.read(array)[:1000], block(ctx, sums))

    array = ctx.array(np.append(mine, mine[:3]))
    run(comm.allreduce_init, array[:2000], array[3 * ctx.rank :][:2000])
    assert np.array_equal(ctx.read(array)[3 * ctx.rank :][:2000], sums)


@pytest.mark.only(transport="shm")
@pytest.mark.ranks(3)
@pytest.mark.parametrize(
    ("odd", "words"),
    [
        ({"length": 9}, ["6 x float64", "9 x float64"]),
        ({"dtype": "int64"}, ["float64", "int64"]),
        ({"op": "max"}, ["'sum'", "'max'"]),
        ({"algorithm": "mpi"}, ["'ring'", "'mpi'"]),
        ({"root": 1}, ["root=0", "root=1"]),
        ({"init": "allgather_init"}, ["all-reduce", "all-gather"]),
    ],
    ids=["size", "dtype", "op", "algorithm", "root", "kind"],
)
def test_a_disagreement_is_an_error_on_every_rank(ctx, odd, words):
    def make(length=6, dtype="float64", init="allreduce_init", algorithm="ring", **options):
        data = ctx.array(np.zeros(length, dtype))
        if "root" in odd:
            return ctx.comm.bcast_init(data, **options)
        return getattr(ctx.comm, init)(data, data, algorithm=algorithm, **options)

    request = make(**odd) if ctx.rank == 2 else make()
    with pytest.raises(ms.MatchError) as error:
        ms.match(request)
    assert all(word in str(error.value) for word in [*words, "rank 2"])

    data = ctx.array([1])
    sound = ctx.comm.allreduce_init(data, data, algorithm="mpi")
    ms.match(sound)
    ctx.run(sound)
    assert ctx.read(data) == 3


@pytest.mark.only(transport="shm", stream="host")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c, a: c.allreduce_init(a, a[:3]), "has 4 elements, but .* has 3"),
        (lambda c, a: c.allreduce_init(a, a.astype("f")), "float64, but .* float32"),
        (lambda c, a: c.allreduce_init(a, a, op="mean"), "op must be one of .*'avg'"),
        (lambda c, a: c.allreduce_init(a, a, algorithm="tree"), "algorithm must be one of"),
        (lambda c, a: c.allreduce_init(a > 0, a > 0, "avg"), "not defined on bool"),
        (lambda c, a: c.allreduce_init(a + 0j, a + 0j, "min"), "no minimum"),
        (lambda c, a: c.allreduce_init(a, np.broadcast_to(a, 4)), "read-only"),
        (lambda c, a: c.allgather_init(a[:3], a), "3 elements, but rank 0's block .* has 2"),
        (lambda c, a: c.reduce_scatter_init(a, a.copy()), "4 elements, but rank 0's block"),
        (lambda c, a: c.bcast_init(a, root=2), "root 2 is out of range"),
        (lambda c, a: c.schedule_init([], a, a), "must be an ms.schedules.Schedule"),
    ],
)
def test_bad_arguments_on_one_rank_are_an_error_on_all(ctx, call, message):
    data = np.zeros(4)
    if ctx.rank == 0:
        with pytest.raises(ms.UsageError, match=message):
            call(ctx.comm, data)
    else:
        with pytest.raises(ms.MatchError, match=f"on rank 0: .*{message}"):
            ms.match(ctx.comm.allreduce_init(data, data))
    ctx.assert_usable()


def test_a_collective_that_is_made_again_and_again(ctx):
    """New arrays often have the last ones' addresses, and must still be kept alive."""
    for step in range(12):
        length, op = 1 + step // 8, "max" if step == 6 else "sum"
        send, recv = ctx.array(np.full(length, step + ctx.rank, float)), ctx.array(np.zeros(length))
        ms.match(request := ctx.comm.allreduce_init(send, recv, op))
        is_alive = weakref.ref(send)
        del send
        assert is_alive() is not None
        ctx.run(request)
        values = np.arange(ctx.size) + step
        assert ctx.read(recv).tolist() == [values.max() if op == "max" else values.sum()] * length
        request.free()
        assert is_alive() is None or ctx.transport_to(ctx.right) != "shm" or ctx.queue.stream
