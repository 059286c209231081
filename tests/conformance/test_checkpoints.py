"""`grid.save` and `grid.load`."""

import os
import resource
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import mpistream as ms
from mpistream._api import checkpoints


@pytest.fixture
def folder(ctx):
    if ctx is None:  # the ranks have the real one
        yield None
        return
    yield (shared := Path(ctx.mpi.bcast(None if ctx.rank else tempfile.mkdtemp())))
    ctx.barrier()
    if ctx.rank == 0:
        shutil.rmtree(shared)


def on_first_rank(ctx, action, *arguments):
    ctx.barrier()
    if ctx.rank == 0:
        action(*arguments)
    ctx.barrier()


def local(grid, whole, dtype=None):
    array = np.zeros(grid.local_shape + whole.shape[len(grid.shape) :], dtype or whole.dtype)
    array[grid.block] = whole[grid.owned]
    return array


@pytest.mark.ranks(1, 2, 3, 4)
def test_numpy_opens_what_is_saved_and_any_grid_loads_it(ctx, folder, monkeypatch):
    monkeypatch.setattr(checkpoints, "_CHUNK_BYTES", 1000)
    for shape, components, dtype, name in [
        ((1,), (), np.int8, "no suffix"),
        ((2, 3), (2,), np.complex64, "12:30 é.npy"),
        ((9, 8, 7), (), float, "u.npy"),
        ((5, 4), (), bool, "u.npy"),
    ]:
        whole = np.random.default_rng(0).integers(9, size=shape + components).astype(dtype)
        grid = ms.Grid(ctx.comm, shape)
        grid.save(folder / name, ctx.array(np.asfortranarray(local(grid, whole))))
        np.testing.assert_array_equal(np.load(folder / name), whole, strict=True)
        other = ms.Grid(ctx.comm, shape, ghost=2, dims=(1,) * (len(shape) - 1) + (0,))
        u = ctx.array(local(other, np.zeros_like(whole)))
        other.load(str(folder / name), u)
        assert np.array_equal(ctx.read(u), local(other, whole))
    assert len(list(folder.iterdir())) == 3


@pytest.mark.ranks(2, 4)
def test_any_file_that_casts_safely_is_loaded(ctx, folder):
    grid, whole = ms.Grid(ctx.comm, (6, 5)), np.arange(60).reshape(6, 5, 2)
    for dtype, order, version in [("f4", "F", (1, 0)), (">f8", "C", (2, 0)), ("u1", "F", (3, 0))]:

        def write(array=whole.astype(dtype, order), version=version):  # noqa: B008
            with (folder / "u.npy").open("wb") as file:
                np.lib.format.write_array(file, array, version)

        on_first_rank(ctx, write)
        grid.load(folder / "u.npy", u := ctx.array(local(grid, 0.0 * whole)))
        assert np.array_equal(ctx.read(u), local(grid, whole))


def test_they_wait_for_queued_work(ctx, folder):
    grid = ms.Grid(ctx.comm, (4, 4))
    u = ctx.array(np.zeros(grid.local_shape, np.int64))
    for call, value in ((grid.save, 5), (grid.load, 6)):
        ctx.queue.enqueue_kernel(ctx.kernels.sleep, 0.05)
        ctx.queue.enqueue_kernel(ctx.kernels.fill, u, value)
        call(folder / "u.npy", u)
    ctx.queue.synchronize()
    assert (ctx.read(u)[grid.block] == 5).all()


def test_a_wrong_file_raises_on_every_rank_and_changes_nothing(ctx, folder):
    grid, path = ms.Grid(ctx.comm, (4, 4)), folder / "u.npy"
    u = ctx.array(np.full(grid.local_shape, 3, np.float32))

    def cut_to(length):
        np.save(path, np.ones((4, 4), np.float32))
        os.truncate(path, length)

    for text, *action in [
        ("No such file", int),
        ("has shape", np.save, path, np.ones((4, 5), np.float32)),
        ("does not fit", np.save, path, np.ones((4, 4))),
        ("Python objects", np.save, path, np.ones((4, 4), object)),
        ("not a .npy", path.write_text, "1 2 3 4\n" * 4),
        *(("cut off", cut_to, length) for length in (0, 9, 40, 128, 191)),
    ]:
        on_first_rank(ctx, *action)
        with pytest.raises(ms.UsageError, match=text):
            grid.load(path, u)
    with pytest.raises(ms.UsageError, match="not a regular file"):
        grid.load(folder, u)
    assert (ctx.read(u) == 3).all()
    ctx.assert_usable()


def test_a_failed_save_leaves_the_old_file_whole(ctx, folder):
    grid, path = ms.Grid(ctx.comm, (1000, 500)), folder / "u.npy"
    u = ctx.array(np.ones(grid.local_shape))
    on_first_rank(ctx, path.write_text, "old")
    for error, text, arguments in [
        (ms.UsageError, "No such file", (folder / "missing" / "u.npy", u)),
        (ms.UsageError, "not a writable file", (folder, u)),
        (ms.UsageError, "local_shape", (path, u[ctx.rank :])),
        (ms.UsageError, "path", (None, u)),
        (ms.MatchError, "disagree", (folder / f"{ctx.rank}.npy", u)),
    ]:
        with pytest.raises(error, match=text):
            grid.save(*arguments)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, limits[1]))
    try:
        with pytest.raises(ms.UsageError, match="cannot write"):
            grid.save(path, u)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(one.name, one.read_text()) for one in folder.iterdir()] == [("u.npy", "old")]
    ctx.assert_usable()


def test_a_save_keeps_a_link_and_the_old_files_mode(ctx, folder):
    grid, path, link = ms.Grid(ctx.comm, 4), folder / "u.npy", folder / "latest"
    on_first_rank(ctx, lambda: (path.touch(0o600), link.symlink_to(path)))
    grid.save(link, ctx.array(np.ones(grid.local_shape)))
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert np.load(path).tolist() == [1] * 4


def test_fields_are_loaded_by_name(ctx, folder):
    grid, path = ms.Grid(ctx.comm, 4), folder / "u.npy"
    names = [f"species {index:040}" for index in range(300)]  # a longer header than NumPy expects
    u = np.ones(grid.local_shape, [(name, "f4") for name in names])
    grid.save(path, u)
    grid.load(path, loaded := np.zeros_like(u))
    assert np.array_equal(loaded[grid.block], u[grid.block])
    with pytest.raises(ms.UsageError, match="does not fit"):
        grid.load(path, np.zeros(grid.local_shape, [(name, "f4") for name in reversed(names)]))
    with pytest.raises(ms.UsageError, match="Latin-1"):
        grid.save(path, np.zeros(grid.local_shape, [("温度", "f4")]))


def test_a_damaged_header_is_refused(ctx, folder):
    grid, path = ms.Grid(ctx.comm, 4), folder / "u.npy"
    good = b"{'descr': '<f8', 'fortran_order': False, 'shape': (4,)}"
    for version, size, header in [
        (9, 4, good),
        (1, 2, good.replace(b"'<f8'", b"()")),
        (1, 2, b"-" * 60000 + b"1"),
    ]:
        start = b"\x93NUMPY" + bytes([version, 0]) + len(header).to_bytes(size, "little")
        on_first_rank(ctx, path.write_bytes, start + header + bytes(32))
        with pytest.raises(ms.UsageError, match=r"not a \.npy"):
            grid.load(path, np.zeros(grid.local_shape))
