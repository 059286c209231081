"""Arrays of every layout, type and library arrive equal by index."""

import array
import ctypes
import mmap

import numpy as np
import pytest

import mpistream as ms

host_only = pytest.mark.only(stream="host")
each_memory = pytest.mark.parametrize("memory", ["ordinary", "comm"])

# Each cuts a (rows, columns) view out of a flat array six times as large.
LAYOUTS = {
    "c": lambda flat, r, c: flat[1 : r * c + 1].reshape(r, c),
    "fortran": lambda flat, r, c: flat[1 : r * c + 1].reshape(c, r).T,
    "reversed": lambda flat, r, c: flat[: r * c].reshape(r, c)[::-1, ::-1],
    "rows-reversed": lambda flat, r, c: flat[: r * c].reshape(r, c)[::-1],
    "column": lambda flat, r, c: flat.reshape(r, c, 6)[:, :, 1],
    "window": lambda flat, r, c: flat.reshape(2 * r, 3 * c)[1::2, 1 : c + 1],
}
PADDED = np.dtype([("flag", "u1"), ("position", "f8", 3), ("name", "S5")], align=True)


class DlpackOnly:
    def __init__(self, values):
        self._values = values

    def __dlpack__(self, **options):
        return self._values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()


class OldDlpack(DlpackOnly):
    def __dlpack__(self, stream=None):
        return self._values.__dlpack__()


class InterfaceOnly:
    def __init__(self, values):
        self._values, self.__array_interface__ = values, values.__array_interface__


@each_memory
@pytest.mark.parametrize("shape", [(2, 3), (301, 257)], ids=["small", "many-pieces"])
def test_every_pair_of_layouts(ctx, memory, shape):
    original = np.arange(6 * shape[0] * shape[1])
    for sent, cut_sent in LAYOUTS.items():
        for received, cut_received in LAYOUTS.items():
            flat = ctx.array(original if ctx.rank == 0 else -original, memory)
            ctx.run(ctx.matched_one_way((cut_sent, cut_received)[ctx.rank](flat, *shape)))
            expected = -original
            cut_received(expected, *shape)[...] = cut_sent(original, *shape)
            assert np.array_equal(ctx.read(flat), (original, expected)[ctx.rank]), (sent, received)


def test_shapes_may_differ_since_elements_travel_in_c_order(ctx):
    values = np.arange(2 * 3 * 4 * 5 * 7).reshape(2, 3, 4, 5, 7)
    order = (3, 0, 4, 2, 1)
    buffer = (
        ctx.array(values).transpose(order) if ctx.rank == 0 else ctx.array(np.full((30, 29), -1)).T
    )
    ctx.run(ctx.matched_one_way(buffer))
    assert np.array_equal(ctx.read(buffer).ravel()[: values.size], values.transpose(order).ravel())
    assert (ctx.read(buffer).ravel()[values.size :] == -1).all()


@each_memory
def test_zero_dimensional_arrays(ctx, memory):
    buffer = ctx.array(2.5 - ctx.rank, memory)
    ctx.run(ctx.matched_one_way(buffer))
    assert ctx.read(buffer) == 2.5


@host_only
def test_a_read_only_broadcast_array_can_be_sent(ctx):
    values = np.broadcast_to(np.arange(5), (3000, 5))
    buffer = values if ctx.rank == 0 else np.zeros_like(values, order="C")
    ctx.run(ctx.matched_one_way(buffer))
    assert np.array_equal(buffer, values)


@host_only
@each_memory
@pytest.mark.parametrize("stride", [1, 3])
def test_dtypes(ctx, memory, stride):
    plain = ["?", "i1", "u2", "f2", ">i4", "f8", "c16", "g", "M8[s]", "S3", "U7", "V9001"]
    for dtype in map(np.dtype, [*plain, "u1,f8", PADDED]):
        count = 70_000 // dtype.itemsize  # some elements straddle two pieces
        original = np.random.default_rng(0).integers(1, 256, (count, dtype.itemsize), np.uint8)
        raw = ctx.array(original * (ctx.rank == 0), memory)
        ctx.run(ctx.matched_one_way(raw.view(dtype)[::stride]))
        expected = original * (ctx.rank == 0)
        expected[::stride] = original[::stride]
        assert np.array_equal(raw, expected), dtype


@host_only
def test_one_field_of_a_structured_array(ctx):
    records = np.zeros(5000, "u1,f8,u1")
    records["f1"] = np.arange(5000) * (ctx.rank == 0)
    ctx.run(ctx.matched_one_way(records["f1"]))
    assert records.tolist() == [(0, index, 0) for index in range(5000)]


@host_only
@pytest.mark.parametrize(
    "dtypes", [("<i4", ">i4"), ("i4,f4", "f4,i4"), ("M8[s]", "M8[ms]")], ids=str
)
def test_dtypes_of_one_size_are_told_apart(ctx, dtypes):
    with pytest.raises(ms.MatchError, match="dtype"):
        ctx.matched_one_way(np.zeros(4, dtypes[ctx.rank]))


@host_only
def test_equal_structured_dtypes_match_however_they_were_spelled(ctx):
    spelled_out = np.dtype({"names": ["a", "b"], "formats": ["u1", "f8"], "offsets": [0, 8]})
    aligned = np.dtype([("a", "u1"), ("b", "f8")], align=True)
    assert spelled_out == aligned
    buffer = np.ones(4, aligned) if ctx.rank == 0 else np.zeros(4, spelled_out)
    ctx.run(ctx.matched_one_way(buffer))
    assert buffer.tolist() == [(1, 1.0)] * 4


FOREIGN = {
    "bytearray": lambda: (made := bytearray(96), np.frombuffer(made, np.uint8)),
    "mmap": lambda: (made := mmap.mmap(-1, 96), np.frombuffer(made, np.uint8)),
    "array": lambda: (made := array.array("d", [0] * 96), np.frombuffer(made)),
    "ctypes": lambda: (made := (ctypes.c_int32 * 96)(), np.frombuffer(made, np.int32)),
    "memoryview": lambda: (memoryview(view := np.zeros(192)[::2]), view),
    "dlpack": lambda: (DlpackOnly(view := np.zeros((8, 24), np.int16).T[::-2]), view),
    "dlpack-bool": lambda: (DlpackOnly(view := np.zeros(96, bool)), view),
    "old-dlpack": lambda: (OldDlpack(view := np.zeros(96, np.complex64)), view),
    "array-interface": lambda: (InterfaceOnly(view := np.zeros(96)), view),
}


@host_only
@pytest.mark.parametrize("kind", FOREIGN)
def test_other_buffers_pair_with_numpy_in_both_directions(ctx, kind):
    for foreign_rank in (0, 1):
        buffer, view = FOREIGN[kind]()
        values = np.arange(96).astype(view.dtype).reshape(view.shape)
        if ctx.rank == 0:
            view[...] = values
        ctx.run(ctx.matched_one_way(buffer if ctx.rank == foreign_rank else view))
        assert np.array_equal(view, values)


@host_only
@pytest.mark.ranks(1)
def test_a_bytearray_cannot_be_resized_under_its_request(ctx):
    buffer = bytearray(8)
    with ctx.comm.recv_init(buffer, 0), pytest.raises(BufferError):
        buffer.extend(bytes(1000))
    buffer.extend(bytes(1000))


@host_only
@pytest.mark.ranks(1)
def test_zeros_is_zeroed_even_where_memory_is_reused(ctx):
    for shape in [(), 0, 5, (3, 0), (100, 70), (100, 70), 5]:
        made, model = ctx.comm.zeros(shape, np.int16), np.zeros(shape, np.int16)
        np.testing.assert_array_equal(made, model, strict=True)
        made[...] = 1
        assert ctx.comm.empty(shape, np.int16).shape == model.shape


# Importing torch takes seconds, and no transport can tell a tensor from an array.
@pytest.mark.only(name="mpich-shm")
class TestTorch:
    @each_memory
    @pytest.mark.parametrize("name", ["bfloat16", "float16", "int64", "bool"])
    def test_tensors(self, ctx, memory, name):
        import torch

        values = (torch.arange(6000) % 200).reshape(60, 100).to(getattr(torch, name))
        blank = torch.zeros((101, 60), dtype=values.dtype)
        if memory == "comm":
            blank = ctx.comm.zeros(blank.shape, values.dtype, like=values)
        buffer = values if ctx.rank == 0 else blank[1:].T
        ctx.run(ctx.matched_one_way(buffer))
        assert buffer.dtype == values.dtype
        assert torch.equal(buffer, values)
        assert not blank[0].any()

    def test_a_tensor_pairs_with_an_array(self, ctx):
        import torch

        buffer = torch.arange(5.0) if ctx.rank == 0 else np.zeros(5, np.float32)
        ctx.run(ctx.matched_one_way(buffer))
        assert buffer.tolist() == [0, 1, 2, 3, 4]

    def test_bfloat16_is_not_float16(self, ctx):
        import torch

        with pytest.raises(ms.MatchError, match="bfloat16"):
            ctx.matched_one_way(torch.zeros(4, dtype=(torch.bfloat16, torch.float16)[ctx.rank]))

    @pytest.mark.ranks(1)
    def test_a_tensor_whose_memory_is_not_its_value_is_refused(self, ctx):
        import torch

        with pytest.raises(ms.UsageError):
            ctx.comm.send_init(torch.ones(3, dtype=torch.complex64).conj(), 0)

    def test_a_bfloat16_field_has_a_halo(self, ctx):
        import torch

        grid = ms.Grid(ctx.comm, 4)
        field = grid.zeros(torch.bfloat16, like=torch.zeros(1))
        field[grid.block] = ctx.rank + 1
        halo = grid.halo_init(field)
        ms.match(halo)
        ctx.run(halo)
        assert field.tolist() == [[2, 1, 1, 2], [1, 2, 2, 1]][ctx.rank]

    def test_collect_refuses_a_type_that_numpy_lacks(self, ctx):
        import torch

        grid = ms.Grid(ctx.comm, 4)
        with pytest.raises(ms.UsageError):
            grid.collect(grid.zeros(torch.bfloat16, like=torch.zeros(1)))
