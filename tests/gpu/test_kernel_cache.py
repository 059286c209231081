"""The compiled kernel is kept on disk, and no state of that cache can stop a job."""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest
from gpu_double.scenarios import driver
from harness import gpu_double
from harness.launch import run_function
from harness.sanitized import device_sources

import mpistream as ms

CLONE_NEWNS = 0x20000


def mount_over_home(options):
    """In a namespace of this process's own, which needs root."""
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "home", Path.home()], check=True)


def make_a_queue(mount_options):
    """Prints whether that compiled."""
    if mount_options:
        mount_over_home(mount_options)
    ms.select_gpu()
    ms.Queue(driver.new_stream()).free()
    print(driver.statistic("compilations"))
    if mount_options:
        assert not any(path.is_file() for path in Path.home().rglob("*"))


@pytest.fixture
def compiles(tmp_path, gpu_double_build):
    folders = {"HOME": tmp_path / "home", "TMPDIR": tmp_path / "tmp"}
    for folder in folders.values():
        folder.mkdir()

    def compiles(vendor="cuda", ranks=None, mount_options=None, **settings):
        settings = {"DRIVER_VERSION": 12020} | settings  # which needs only the main module
        environment = gpu_double.environment(vendor, **settings) | folders
        environment |= {"VENDOR": vendor, "XDG_CACHE_HOME": ""}
        outcome = run_function(make_a_queue, mount_options, ranks=ranks, environment=environment)
        return "1" in outcome.output()

    return compiles


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home/.cache/mpistream"


@pytest.mark.parametrize(
    ("vendor", "changes"),
    [
        ("cuda", {"ARCHITECTURE": "sm_100", "COMPILER_VERSION": "12.8"}),
        ("hip", {"ARCHITECTURE": "gfx942", "HIP_VERSION": 60241133}),
    ],
    ids=["cuda", "hip"],
)
def test_only_the_first_run_of_a_compiler_and_an_architecture_compiles(compiles, vendor, changes):
    assert compiles(vendor)
    for name, value in changes.items():
        assert compiles(vendor, **{name: value})
        assert not compiles(vendor, **{name: value})
    assert not compiles(vendor)


DAMAGE = {
    "empty": lambda entry: b"",
    "cut short": lambda entry: entry[:-100],
    "zeros": lambda entry: bytes(len(entry)),
    "one bit of the code": lambda entry: entry[:-9] + bytes([entry[-9] ^ 1]) + entry[-8:],
    "a later format": lambda entry: entry.replace(b"device code 1", b"device code 2", 1),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(compiles, cache, damage):
    compiles()
    (entry,) = cache.iterdir()
    entry.write_bytes(DAMAGE[damage](whole := entry.read_bytes()))
    assert compiles()
    assert entry.read_bytes() == whole


def test_the_module_for_while_nodes_has_an_entry_of_its_own(compiles, cache):
    assert compiles()
    assert compiles(DRIVER_VERSION=12040)
    assert not compiles(DRIVER_VERSION=12040)
    assert len(list(cache.iterdir())) == 2


def test_the_key_holds_the_source(compiles, cache):
    compiles()
    (entry,) = cache.iterdir()
    sources = [path for path in device_sources() if path.suffix in (".cu", ".cuh")]
    assert all(path.read_bytes() in entry.read_bytes() for path in sources)


def test_ranks_that_start_at_once_leave_one_entry(compiles, cache):
    assert compiles(ranks=8)
    assert len(list(cache.iterdir())) == 1
    assert not compiles(ranks=8)


def test_a_writer_that_died_is_replaced(compiles, cache):
    compiles()
    (entry,) = cache.iterdir()
    os.utime(entry.rename(f"{entry}.partial"), (0, 0))
    assert compiles()
    assert list(cache.iterdir()) == [entry]


@pytest.mark.parametrize("options", ["ro,mode=700", "size=8k,mode=700"], ids=["read-only", "full"])
def test_without_a_usable_home_the_temporary_folder_serves(compiles, tmp_path, options):
    assert compiles(mount_options=options)
    assert not compiles(mount_options=options)
    assert len(list(tmp_path.glob("tmp/mpistream-*/*"))) == 1


def test_a_folder_that_others_can_write_is_ignored(compiles, cache):
    compiles()
    cache.chmod(0o777)
    assert compiles()
