"""<stream-triggering.h>, linked under MPI Advance's own names."""

from pathlib import Path

import pytest
from harness import gpu_double
from harness.c_api import WARNINGS, installed

SOURCE = Path(__file__).parent / "advance"


@pytest.fixture(scope="module")
def program():
    library = installed("mpich")
    path = library.folder / "advance_cases"
    folders = f"-I{library.prefix}/include", f"-L{library.libdir}", f"-Wl,-rpath,{library.libdir}"
    library.call(
        "mpicc", *WARNINGS, SOURCE / "cases.c", *folders, "-lstream-triggering", "-ldl", "-o", path
    )
    return path


def test_thread_queue_from_c(program):
    outcome = installed("mpich").run(3, program, "system", "THREAD")
    assert (outcome.output(), outcome.stderr) == ("THREAD\n", "")


def test_thread_queue_from_cpp_and_cmake():
    library = installed("openmpi")
    program = library.cmake(SOURCE) / "cases"
    assert library.run(2, program, "system", "THREAD").output() == "THREAD\n"


@pytest.mark.parametrize(
    ("vendor", "memory", "queues"),
    [("cuda", "cuda:device", ["GPU_MEM_OPS", "THREAD"]), ("hip", "rocm:device:coarse", ["CXI"])],
)
def test_gpu_memory(program, vendor, memory, queues):
    gpu_double.build()
    environment = gpu_double.environment(vendor)
    outcome = installed("mpich").run(2, program, memory, *queues, env=environment)
    assert outcome.output().split() == queues
