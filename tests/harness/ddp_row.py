"""The one launch that all cases of tests/ddp share. Its torch sees no GPU."""

import os

import pytest

from harness import gpu_double
from harness.configurations import Configuration
from harness.pool import ADDRESS_VARIABLE

IS_RANK = ADDRESS_VARIABLE in os.environ

# On the AMD machine, which CuPy can use and torch's CUDA build cannot.
_ENVIRONMENT = gpu_double.environment("hip") | {"GLOO_SOCKET_IFNAME": "lo"}
ON_TORCH = pytest.mark.rows(Configuration("mpich-torch", "mpich", "shm", _ENVIRONMENT, ranks=2))
