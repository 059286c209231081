import pytest
from harness import gpu_double


@pytest.fixture(scope="session")
def gpu_double_build():
    return gpu_double.build()
