import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def gpu_double_build():
    folder = HERE.parents[1] / "build" / "gpu_double"
    command = ["make", "-C", HERE, f"-j{os.cpu_count()}", f"OUT={folder}"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return folder
