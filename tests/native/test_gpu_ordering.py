"""The device kernel's memory ordering is enough, and none of it is spare."""

import os
import re
import subprocess

import pytest
from harness import gpu_double
from harness.launch import ROOT, run_function
from harness.sanitized import device_sources, fixed_addresses

import mpistream as ms

SOURCE = "".join(path.read_text() for path in device_sources() if path.name != "atomics.cuh")
PACKETS, LARGE = "packets_are_shared_among_blocks", "large_messages_are_shared_among_blocks"
DIRECT = "a_direct_write_waits_for_its_clearance"
LOOP, PARTS = "a_thread_launches_a_loops_replays", "blocks_mark_and_await_parts"
HEADER = (ROOT / "native/include/mpistream/device.h").read_text()
FENCE = "__threadfence_system();\n  if (has_reached"

# What is replaced, by what, and the case that must then have a race.
WEAKENINGS = {
    "raising a flag": ("kRelease, kSystem>(word_of", "kRelaxed, kSystem>(word_of", LARGE),
    "beginning a loop": ("kRelease, kSystem>(*loop", "kRelaxed, kSystem>(*loop", LOOP),
    "passing a flag": ("load<kAcquire, kSystem>", "load<kRelaxed, kSystem>", LARGE),
    "passing a revocable gate": (FENCE, "if (has_reached", DIRECT),
    "posting a job": ("store<kRelease, kGpu>", "store<kRelaxed, kGpu>", LARGE),
    "claiming a chunk": ("fetch_add<kAcquire, kGpu>", "fetch_add<kRelaxed, kGpu>", LARGE),
    "finishing a chunk": ("fetch_add<kRelease, kGpu>", "fetch_add<kRelaxed, kGpu>", LARGE),
    "collecting a job": ("load<kAcquire, kGpu>", "load<kRelaxed, kGpu>", LARGE),
    "leaving the fast path": ("<kAcquireRelease, kGpu>", "<kAcquire, kGpu>", PACKETS),
    "being the last to leave": ("<kAcquireRelease, kGpu>", "<kRelease, kGpu>", PACKETS),
}
ADD = "Word(1), __ATOMIC_ACQ_REL"
PART_WEAKENINGS = {
    "sending a group": ("release(flag_of", "store(flag_of", PARTS),
    "seeing a group": ("acquire(flag_of", "load(flag_of", PARTS),
    "marking a part": (ADD, "Word(1), __ATOMIC_ACQUIRE", PARTS),
    "marking a group's last part": (ADD, "Word(1), __ATOMIC_RELEASE", PARTS),
    "unpacking a part": ("release(state", "store(state", PARTS),
    "finding a part unpacked": ("acquire(state", "load(state", PARTS),
}


@pytest.fixture
def run(programs, tmp_path):
    gpu_double.build()

    def run(*case, **settings):
        environment = os.environ | gpu_double.environment("hip", HARDWARE_QUEUES=64, **settings)
        environment["DEVICE_HEADER"] = HEADER
        environment["TMPDIR"] = str(tmp_path)
        # The sanitizer misjudges the thread-local storage of a module that is loaded late.
        environment["TSAN_OPTIONS"] = "halt_on_error=1:atexit_sleep_ms=0:intercept_tls_get_addr=0"
        command = [*fixed_addresses(), programs["thread"], "gpu", "shm", *case]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=300, check=False
        )

    return run


def test_the_kernel_has_no_race(run):
    result = run()
    assert result.returncode == 0, result.stderr[-20_000:]
    assert result.stdout.split() == [PACKETS, LARGE, DIRECT, LOOP, PARTS]


@pytest.mark.parametrize("what", WEAKENINGS | PART_WEAKENINGS)
def test_a_weaker_order_has_a_race(run, what):
    strong, weak, case = (WEAKENINGS | PART_WEAKENINGS)[what]
    result = run(case, REPLACE=strong, WITH=weak)
    assert "ThreadSanitizer: data race" in result.stderr, result.stderr[-2000:]


def test_every_acquire_and_release_has_its_weakening():
    assert all(SOURCE.count(strong) == 1 for strong, _, _ in WEAKENINGS.values())
    weakened = {strong for strong, _, _ in WEAKENINGS.values()}
    assert len(re.findall(r"<k(?:Acquire|Release)", SOURCE)) == len(weakened - {FENCE})
    # The other fence orders a store before a load, which the sanitizer cannot see.
    assert SOURCE.count("__threadfence") == 2
    assert all(HEADER.count(strong) == 1 for strong, _, _ in PART_WEAKENINGS.values())
    # The fifth raises an alarm, after words that are atomic too.
    assert len(re.findall(r"\b(?:acquire|release)\((?!const Word|Word)", HEADER)) == 5


def send_to_self():
    import cupy

    comm, queue = ms.Comm(), ms.Queue(cupy.cuda.Stream())
    requests = comm.send_init(cupy.empty(9000), 0), comm.recv_init(cupy.empty(9000), 0)
    ms.match(*requests)
    queue.enqueue(*requests)
    queue.synchronize()


@pytest.mark.parametrize("strong", ["store<kRelease, kSystem>", "load<kAcquire, kSystem>"])
def test_a_narrower_scope_is_caught(strong):
    gpu_double.build()
    narrow = strong.replace("kSystem", "kGpu")
    environment = gpu_double.environment("hip", REPLACE=strong, WITH=narrow)
    assert "only within its own GPU" in run_function(send_to_self, environment=environment).stderr
