"""Builds the test doubles."""

import fcntl
import functools
import os
import subprocess

from harness.launch import ROOT, TESTS


@functools.cache
def build(name):
    """Runs the Makefile of tests/<name>, and returns build/<name>."""
    folder = ROOT / "build" / name
    folder.mkdir(parents=True, exist_ok=True)
    command = ["make", "-C", TESTS / name, f"-j{os.cpu_count()}", f"OUT={folder}"]
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # against the other lanes
        result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return folder
