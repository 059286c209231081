"""What NumPy, torch, JAX and xarray can hand us: each is right, or is refused with the remedy."""

import importlib
import mmap
import os
import warnings
from functools import partial

import ml_dtypes
import numba
import numpy as np
import pytest
from harness.configurations import Configuration
from harness.pool import ADDRESS_VARIABLE

import mpistream as ms

if ADDRESS_VARIABLE in os.environ:  # only the ranks need these
    import torch
    import xarray

_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "NUMBA_NUM_THREADS": "3"}
pytestmark = [
    pytest.mark.rows(Configuration("mpich-arrays", "mpich", "shm", _ENVIRONMENT, ranks=2)),
    pytest.mark.ranks(1),
]


def jax_array(values):
    return importlib.import_module("jax.numpy").asarray(values)


def every_reader(ctx, array):
    """Each call that reads an array of four elements."""
    comm, other = ctx.comm, np.zeros(4)
    schedule = ms.schedules.Schedule(0, 1, input=4)
    yield lambda: comm.send_init(array, 0)
    yield lambda: comm.bcast_init(array)
    yield lambda: comm.schedule_init(schedule, array, None)
    for name in ("allreduce", "allgather", "reduce_scatter", "alltoall", "alltoallv"):
        yield lambda name=name: getattr(comm, f"{name}_init")(array, other)
    yield lambda: ms.Grid(comm, 2).collect(array)


def every_writer(ctx, array):
    comm, grid, other = ctx.comm, ms.Grid(ctx.comm, 2), np.zeros(4)
    yield lambda: comm.recv_init(array, 0)
    for name in ("allreduce", "allgather", "reduce_scatter", "alltoall", "alltoallv"):
        yield lambda name=name: getattr(comm, f"{name}_init")(other, array)
    for owner in (grid, ms.Mesh(comm, {0: [1]}, {0: [0]})):
        yield lambda owner=owner: owner.halo_init(array)
        yield lambda owner=owner: owner.halo_reduce_init(array)
    yield lambda: grid.distribute(np.zeros(2), array)


def assert_refused(calls, words):
    for call in calls:
        with pytest.raises(ms.UsageError, match=words):
            call()


def wrapper_tensor():
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *_):
            raise NotImplementedError

    return torch.Tensor._make_wrapper_subclass(Wrapper, (4,))


def emptied_tensor():
    (tensor := torch.ones(4)).untyped_storage().resize_(0)
    return tensor


class Picture:
    """As Pillow's, whose interface has a new copy each time."""

    @property
    def __array_interface__(self):
        return {"shape": (4,), "typestr": "<f8", "data": bytes(bytearray(32)), "version": 3}


NEVER = {
    "masked": (lambda: np.ma.array([1.0, -9999, 3, 4], mask=[0, 1, 0, 0]), "mask.*filled"),
    "masked with no mask yet": (lambda: np.ma.zeros(4), "mask.*filled"),
    "NumPy scalar": (lambda: np.ones(4).sum(), "scalar.*one element"),
    "Python scalar": (lambda: 4.0, "scalar.*one element"),
    "negated": (lambda: torch.ones(4, dtype=torch.cdouble).conj().imag, "resolve_neg"),
    "conjugated": (lambda: torch.ones(4, dtype=torch.cdouble).conj(), "resolve_conj"),
    "sparse": (lambda: torch.ones(4).to_sparse(), "to_dense"),
    "quantized": (lambda: torch.quantize_per_tensor(torch.ones(4), 1, 0, torch.qint8), "dequant"),
    "meta": (lambda: torch.ones(4, device="meta"), "no memory"),
    "wrapper": (wrapper_tensor, "plain tensor"),
    "emptied": (emptied_tensor, "storage"),
    "copies": (Picture, "only copies"),
    "pandas": (lambda: importlib.import_module("pandas").Series([0.0] * 4), "copy it into one"),
}


@pytest.mark.parametrize("kind", NEVER)
def test_what_is_more_than_its_bytes_is_refused_by_every_call(ctx, kind):
    make, words = NEVER[kind]
    with warnings.catch_warnings(action="ignore"):
        array = make()
    assert_refused([*every_reader(ctx, array), *every_writer(ctx, array)], words)
    ctx.assert_usable()


def test_a_mask_is_not_lost_by_the_calls_that_read_at_once(ctx):
    masked, grid = np.ma.array([1], mask=[1]), ms.Grid(ctx.comm, 1)
    exchange = ctx.comm.alltoallv_init(np.zeros(4), np.zeros(4))
    average = ctx.comm.allreduce_init(np.zeros(1), np.zeros(1), compressor=ms.compression.Int8())
    ms.match(exchange)
    calls = [
        lambda: grid.distribute(masked, grid.zeros()),
        lambda: exchange.set_counts(masked),
        lambda: ms.Mesh(ctx.comm, {0: masked}, {0: [0]}),
        lambda: setattr(average, "residual", masked),
    ]
    assert_refused(calls, "mask")


def test_distribute_rounds_but_neither_wraps_nor_overflows(ctx):
    grid = ms.Grid(ctx.comm, 2, ghost=0)
    for values, dtype in [
        ([1, 300], "i1"),
        ([1, 2**63], "i8"),
        ([1, 1e300], "f4"),
        ([1, 10**5], "f2"),
    ]:
        with pytest.raises(ms.UsageError, match="does not fit"):
            grid.distribute(np.array(values, "u8" if dtype == "i8" else None), grid.zeros(dtype))
    grid.distribute(np.array([0.1, np.inf]), u := grid.zeros("f4"))
    assert np.array_equal(u, np.float32([0.1, np.inf]))


def test_a_jax_array_is_sent_but_never_written(ctx):
    array, incoming = jax_array(np.arange(4, dtype="f4")), np.zeros(4, "f4")
    assert_refused(every_writer(ctx, array), "immutable")
    requests = ctx.matched_ring(array, incoming)
    array.delete()
    ctx.run(*requests)
    assert incoming.tolist() == [0, 1, 2, 3]


@pytest.mark.ranks(2)
def test_a_parameter_works_in_place_under_no_grad(ctx):
    weight = torch.nn.Parameter(torch.full([4], ctx.rank + 1.0))
    with pytest.raises(ms.UsageError, match="no_grad"):
        ctx.comm.recv_init(weight, 0)
    with torch.no_grad():
        ms.match(request := ctx.comm.allreduce_init(weight, weight))
    ctx.run(request)
    assert weight.tolist() == [3] * 4


@pytest.mark.ranks(2)
def test_a_data_array_works_in_place(ctx):
    grid = ms.Grid(ctx.comm, 4)
    field = xarray.DataArray(np.zeros(grid.local_shape), dims="x")
    grid.distribute(xarray.DataArray(np.arange(4.0)), field)
    ms.match(halo := grid.halo_init(field))
    field += 10
    ctx.run(halo)
    assert field.values.tolist() == [[13, 10, 11, 12], [11, 12, 13, 10]][ctx.rank]
    assert np.array_equal(grid.collect(field), [10, 11, 12, 13]) or ctx.rank
    assert type(ctx.comm.zeros(3, like=field)) is np.ndarray
    field.values = np.zeros(4)
    assert_refused([lambda: ctx.queue.enqueue(halo)], "changed its memory")


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "bfloat16"])
def test_a_small_float_is_one_type_in_every_library(ctx, name):
    dtype, values = getattr(ml_dtypes, name), [1.5, -2.0]
    for array in (
        torch.tensor(values).to(getattr(torch, name)),
        jax_array(np.array(values, dtype)),
    ):
        ctx.run(*ctx.matched_ring(array, incoming := np.zeros(2, dtype)))
        assert incoming.astype(float).tolist() == values


MOVES = {
    "double": lambda model: model.double(),
    "share_memory": lambda model: model.share_memory(),
    "emptied": lambda model: model.weight.untyped_storage().resize_(0),
    "grown": lambda model: model.weight.data.resize_(1 << 20),
    "replaced": lambda model: setattr(model.weight, "data", torch.zeros(300, 300)),
    "transposed": lambda model: model.weight.t_(),
}


@pytest.mark.parametrize(
    ("move", "view"), [(move, False) for move in MOVES] + [("double", True), ("emptied", True)]
)
def test_a_request_whose_tensor_has_moved_is_refused(ctx, move, view):
    model, queue = torch.nn.Linear(300, 300), ctx.queue
    with torch.no_grad():
        tensor = model.weight[1:] if view else model.weight
        request, unmatched = (ctx.comm.allreduce_init(tensor, tensor, "avg") for _ in range(2))
        ms.match(request)
        with queue.record() as inner:
            queue.enqueue(request)
        with queue.record() as outer:
            queue.enqueue_graph(inner)
        ctx.run(request)
        MOVES[move](model)
    calls = [partial(call, request) for call in (queue.enqueue, queue.enqueue_start)]
    calls += [partial(queue.enqueue_graph, graph) for graph in (inner, outer)]
    assert_refused([*calls, partial(ms.match, unmatched)], "changed its memory")
    ctx.assert_usable()


def test_so_is_one_on_numpys_view_of_it(ctx):
    tensor = torch.ones(1000)
    requests = ctx.matched_ring(np.ones(999, "f4"), tensor.numpy()[1:])
    tensor.share_memory_()
    assert_refused([partial(ctx.queue.enqueue, *requests)], "changed its memory")


def test_a_kernel_may_take_an_object_whose_class_has_no_module_name(ctx):
    proxy, seen = type("Proxy", (), {"__module__": property()})(), []
    with ctx.queue.record() as graph:
        ctx.queue.enqueue_kernel(seen.append, proxy)
    ctx.queue.enqueue_graph(graph)
    ctx.queue.synchronize()
    assert seen == [proxy]


def test_numbas_mapped_and_managed_arrays_are_host_arrays(ctx):
    arrays = importlib.import_module("numba.cuda.cudadrv.devicearray")
    for kind in (arrays.MappedNDArray, arrays.ManagedNDArray):
        array = np.ndarray.__new__(kind, 8, np.float32)
        assert type(ctx.comm.zeros(3, like=array)) is np.ndarray
        with ctx.comm.allreduce_init(array, array, compressor=ms.compression.Int8()) as request:
            assert type(request.residual) is np.ndarray


def test_a_numpy_residual_takes_a_tensor_that_requires_grad(ctx):
    array = np.zeros(4, np.float32)
    with ctx.comm.allreduce_init(array, array, compressor=ms.compression.Int8()) as request:
        request.residual = torch.ones(4, requires_grad=True)
        assert (request.residual == 1).all()


def test_other_memory_cannot_move(ctx):
    array, mapping = np.zeros(8), mmap.mmap(-1, 64)
    requests = ctx.matched_ring(array[:], np.ndarray(8, buffer=mapping))
    with pytest.raises(ValueError, match="cannot resize"):
        array.resize(1 << 20, refcheck=False)
    with pytest.raises(BufferError):
        mapping.close()
    for request in requests:
        request.free()
    array.resize(1 << 20, refcheck=False)
    mapping.close()


def test_torch_code_in_a_host_recording_is_refused(ctx):
    tensor = torch.ones(4)
    with pytest.raises(ms.UsageError, match="`tensor` was changed"), ctx.queue.record():
        tensor.mul_(0.5)


def test_a_kernel_has_its_callers_torch_modes(ctx):
    def look():
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_num_threads()
        seen.append((*modes, (torch.ones(2, 2) @ torch.ones(2, 2)).dtype))

    seen = []
    for threads, mode in enumerate(
        [torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")], 1
    ):
        torch.set_num_threads(threads)
        with mode:
            look()
            ctx.queue.enqueue_kernel(look)
        ctx.queue.synchronize()
    torch.set_num_threads(1)
    assert seen[::2] == seen[1::2]
    assert len(set(seen)) == 3


@pytest.mark.parametrize("is_wrapped", [False, True], ids=["numba", "python"])
def test_a_kernel_has_its_callers_numba_threads(ctx, is_wrapped):
    @numba.njit(parallel=True)
    def note_threads(ids):
        for index in numba.prange(len(ids)):
            ids[index] = numba.get_thread_id()

    ids = np.zeros((3, 600), int)
    for threads, row in enumerate(ids, 1):
        numba.set_num_threads(threads)
        ctx.queue.enqueue_kernel(partial(note_threads) if is_wrapped else note_threads, row)
    ctx.queue.synchronize()
    assert (ids.max(1) < [1, 2, 3]).all()
