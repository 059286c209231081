"""The one launch that the cases of tests/ddp on the host share. Its torch sees no GPU."""

import os

import pytest

from harness.configurations import Configuration
from harness.pool import ADDRESS_VARIABLE

IS_RANK = ADDRESS_VARIABLE in os.environ

_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
ON_TORCH = pytest.mark.rows(Configuration("mpich-torch", "mpich", "shm", _ENVIRONMENT, ranks=2))
