"""The core under the sanitizers. README.md says what the cases are."""

import os
import re
import subprocess
from itertools import product
from pathlib import Path

import pytest
from harness import cxi_model
from harness.sanitized import fixed_addresses

HERE = Path(__file__).parent
ROUTES = ("shm", "proxy", "ofi")
OPTIONS = {
    "ASAN_OPTIONS": "detect_stack_use_after_return=1:max_allocation_size_mb=64",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": f"halt_on_error=1:atexit_sleep_ms=0:suppressions={HERE / 'card.supp'}"
    ":report_signal_unsafe=0",  # the model of the card does its work in a signal handler
    "FI_PROVIDER": "cxi",
    "CXI_MODEL_FLUSH_MS": "1",
    "CXI_MODEL_LANDING_US": "50",
}
FUZZ = {"FUZZ_SEED": "1", "FUZZ_COUNT": "200"}


@pytest.fixture
def run(programs, cxi_model_build, tmp_path):
    def run(sanitizer, *arguments):
        settings = FUZZ | os.environ | OPTIONS | cxi_model.ENVIRONMENT
        return subprocess.run(
            [*fixed_addresses(), programs[sanitizer], *arguments],
            env=settings | {"CXI_MODEL_DIR": str(tmp_path)},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=120 + int(settings["FUZZ_COUNT"]) / 10,
            check=False,
        )

    return run


def assert_passes(result, group):
    assert result.returncode == 0, result.stdout + result.stderr[-20_000:]
    source = (HERE / f"{group}_cases.cpp").read_text()
    assert result.stdout.split() == re.findall(r"^CASE\((\w+)", source, re.MULTILINE)


def runs_of_the_core():
    """Over a network, `make test` gives each group only the sanitizer that suits it best."""
    best = {"message": "address", "schedule": "address", "queue": "thread", "failure": "thread"}
    for sanitizer, group, route in product(("thread", "address"), best, ROUTES):
        is_essential = route == "shm" or sanitizer == best[group]
        yield pytest.param(
            sanitizer, group, route, marks=[] if is_essential else pytest.mark.thorough
        )


@pytest.mark.parametrize(("sanitizer", "group", "route"), list(runs_of_the_core()))
def test_the_core(run, sanitizer, group, route):
    assert_passes(run(sanitizer, group, route), group)


@pytest.mark.parametrize("route", ROUTES)
def test_fuzz_of_match_records(run, route):
    assert_passes(run("address", "fuzz", route), "fuzz")


@pytest.mark.parametrize("group", ["wrap", "device_flag"])
def test_counts_across_their_wrap(run, group):
    assert_passes(run("address", group, "shm"), group)


@pytest.mark.parametrize("sanitizer", ["thread", "address"])
def test_the_proxy_on_a_shared_network(run, sanitizer):
    assert_passes(run(sanitizer, "sharing", "proxy"), "sharing")


def test_the_codecs(run):
    assert_passes(run("address", "codec", "shm"), "codec")


@pytest.mark.parametrize(
    ("sanitizer", "case", "report"),
    [
        ("thread", "a_broken_ready_promise", "ThreadSanitizer: data race"),
        ("address", "a_region_longer_than_its_array", "AddressSanitizer: heap-buffer-overflow"),
        ("address", "a_misaligned_argument", "runtime error: store to misaligned address"),
        ("address", "graphs_that_are_never_freed", "LeakSanitizer: detected memory leaks"),
    ],
)
def test_each_sanitizer_fires(run, sanitizer, case, report):
    result = run(sanitizer, "sanitizer", "shm", case)
    assert result.returncode != 0
    assert report in result.stderr
