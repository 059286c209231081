"""A DataLoader's workers import the script again, and must not start MPI by that."""

import inspect

from harness.launch import run

import mpistream as ms

SCRIPT = """
import sys

import torch
from torch.utils.data import DataLoader

import {modules}


class StartedMpi(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, _):
        return "mpi4py.MPI" in sys.modules


if __name__ == "__main__":
    assert list(DataLoader(StartedMpi())) == [False]
    mpistream.torch.init_process_group(comm := mpistream.Comm(), "gloo")
    method = ("spawn", "forkserver")[comm.rank]
    assert list(DataLoader(StartedMpi(), num_workers=1, multiprocessing_context=method)) == [False]
    assert list(DataLoader(StartedMpi(), num_workers=1, multiprocessing_context="fork")) == [True]
    torch.distributed.barrier(torch.distributed.new_group())
    print("loaded by", method)
"""


def test_no_public_module_starts_mpi_in_a_worker(tmp_path):
    members = [getattr(ms, name) for name in ms.__all__]
    modules = [module.__name__ for module in filter(inspect.ismodule, members)]
    assert "mpistream.schedules" in modules
    source = SCRIPT.format(modules=", ".join([*modules, "mpistream.torch", "mpistream._tools.cli"]))
    (script := tmp_path / "train.py").write_text(source)
    assert run("python", script, ranks=2).output().count("loaded by") == 2
