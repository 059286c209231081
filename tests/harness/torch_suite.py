"""Runs torch's own distributed_test.py from its wheel, on the ranks of an MPI job.

    PYTHONPATH=tests mpiexec -n 3 python -P -m harness.torch_suite [--backend gloo] [PATTERN ...]

Torch would spawn ranks for each test. Here they stay, and each test gets a new default group.
"""

import argparse
import contextlib
import fnmatch
import io
import json
import os
import sys
import tempfile
import time
import traceback
import unittest
import warnings
from collections import Counter
from datetime import timedelta
from pathlib import Path

import mpistream as ms

_TIMEOUT = timedelta(seconds=20)


def _load(backend, selected_as, ranks, folder):
    """Torch decides at import which tests a back end gets, and knows only its own by name."""
    os.environ.update(
        BACKEND=selected_as,
        WORLD_SIZE=str(ranks),
        INIT_METHOD=f"file://{folder}/store",
        CUDA_VISIBLE_DEVICES="",
    )
    from torch.testing._internal.common_distributed import DistTestCases

    for feature in ("ddp", "subgroup", "plugin"):
        DistTestCases.backend_feature[feature] |= {backend, selected_as}
    from torch.testing._internal.distributed import distributed_test as suite

    class Name(str):
        """Some tests compare the name as they run, to choose between the host and a GPU."""

        __hash__ = str.__hash__

        def __eq__(self, other):
            return other in (backend, selected_as)

    os.environ["BACKEND"], suite.BACKEND = backend, Name(backend)
    return suite


def _barrier(comm):
    request = comm.mpi.Ibarrier()
    while not request.Test():  # MPI's own wait would spin on a core that another rank needs.
        time.sleep(0.001)


def _run(comm, suite, cases, name, backend, folder):
    """Returns this rank's outcome, and the reason."""
    from torch.testing._internal.common_distributed import TEST_SKIPS
    from torch.testing._internal.common_utils import set_rng_seed

    from mpistream.torch import init_process_group

    case = cases(name)
    method = getattr(cases, name)
    if getattr(method, "__unittest_skip__", False):
        return "skipped", method.__unittest_skip_why__
    os.environ["TEMP_DIR"] = str(folder := Path(folder, name))
    for part in ("barrier", "test_dir"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    case.rank, case.file_name, suite.Barrier.barrier_id = comm.rank, str(folder / "store"), 0
    init_process_group(comm, backend, timeout=_TIMEOUT)
    set_rng_seed(1234)  # The tests draw the same inputs on every rank.
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            method(case)
        return "passed", ""
    except BaseException as error:
        skips = {skip.exit_code: skip.message for skip in TEST_SKIPS.values()}
        if isinstance(error, SystemExit) and error.code in skips:
            return "skipped", skips[error.code]
        if isinstance(error, unittest.SkipTest):
            return "skipped", str(error)
        return "failed", f"rank {comm.rank}: {traceback.format_exc(limit=-6)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the tests' names")
    parser.add_argument("--backend", default="mpistream")
    parser.add_argument("--selected-as", default="gloo", help="run the tests of this back end")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    comm = ms.Comm()
    with tempfile.TemporaryDirectory() as own_folder:
        folder = comm.mpi.bcast(own_folder)
        suite = _load(options.backend, options.selected_as, comm.size, folder)

        import torch.distributed as dist

        class Cases(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
            def __init__(self, name):
                unittest.TestCase.__init__(self, name)  # Torch's own would spawn the ranks.

        counts = Counter()
        for name in unittest.defaultTestLoader.getTestCaseNames(Cases):
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in options.patterns):
                own = _run(comm, suite, Cases, name, options.backend, folder)
                _barrier(comm)  # Some tests need the ranks that take no part to stay in the group.
                if dist.is_initialized():
                    dist.destroy_process_group()
                outcome, why = min(comm.mpi.allgather(own))  # A failure sorts first.
                counts[outcome] += 1
                if comm.rank == 0:
                    print(json.dumps({"test": name, "outcome": outcome, "why": why}), flush=True)
    if comm.rank == 0:
        print(json.dumps(counts))
    sys.exit(counts["failed"] > 0)


if __name__ == "__main__":
    main()
