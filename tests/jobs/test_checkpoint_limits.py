"""Checkpoints at the limits of the disk and of MPI 3. Each test follows its ranks' program."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness.launch import MPIS, run_function

import mpistream as ms


def save_too_much(folder):
    comm, path = ms.Comm(), Path(folder, "u.npy")
    small, large = ms.Grid(comm, (500, 500)), ms.Grid(comm, (1000, 600))
    small.save(path, np.ones(small.local_shape))
    with pytest.raises(ms.UsageError, match="No space left"):
        large.save(path, large.zeros())
    assert np.load(path).all()
    small.save(Path(folder, "next.npy"), small.zeros())


@pytest.mark.parametrize("mpi", MPIS)
def test_a_full_disk_raises_on_every_rank_and_loses_nothing(mpi, tmp_path):
    """Mounting needs root."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=6m", "small", tmp_path], check=True)
    try:
        run_function(save_too_much, str(tmp_path), mpi=mpi, ranks=3).output()
        assert {one.name for one in tmp_path.iterdir()} == {"u.npy", "next.npy"}
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def load_a_long_axis(path):
    grid = ms.Grid(ms.Comm(), 2**31 + 10, ghost=0)
    grid.load(path, u := np.zeros(grid.local_shape, np.int8))
    assert (u[0], u[-1]) == [(3, 0), (0, 7)][grid.comm.rank]


@pytest.mark.thorough
def test_an_axis_may_be_longer_than_a_c_int(tmp_path):
    sparse = np.lib.format.open_memmap(tmp_path / "u.npy", "w+", np.int8, (2**31 + 10,))
    sparse[[0, -1]] = 3, 7
    sparse.flush()
    run_function(load_a_long_axis, str(tmp_path / "u.npy"), mpi="openmpi", ranks=2).output()


def save_a_long_block(path):
    grid = ms.Grid(ms.Comm(), 2**31 + 20, ghost=0, cuts=[[0, 10, 2**31 + 20]])
    u = np.zeros(grid.local_shape, np.int8)
    u[[0, -1]] = 3, 7
    grid.save(path, u)


@pytest.mark.thorough
@pytest.mark.parametrize("mpi", MPIS)
def test_so_may_one_ranks_part_of_it(mpi, tmp_path):
    run_function(save_a_long_block, str(path := tmp_path / "u.npy"), mpi=mpi, ranks=2).output()
    saved = np.load(path, mmap_mode="r")
    assert (saved[[0, 9, 10, -1]].tolist(), np.count_nonzero(saved)) == ([3, 7, 3, 7], 4)
    path.unlink()
