"""The launches that the cases of torch on the host share. Their torch sees no GPU."""

import os

import pytest

from harness.configurations import Configuration
from harness.pool import ADDRESS_VARIABLE

IS_RANK = ADDRESS_VARIABLE in os.environ

_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
ON_TORCH = pytest.mark.rows(Configuration("mpich-torch", "mpich", "shm", _ENVIRONMENT, ranks=2))

# The back end's cases share two more: one on a node, and one whose third rank is across a network.
_ONE_NODE = Configuration("mpich-backend", "mpich", "shm", _ENVIRONMENT, ranks=3)
_TWO_NODES = Configuration(
    "openmpi-backend", "openmpi", "proxy", _ENVIRONMENT | {"MPISTREAM_RANKS_PER_NODE": "2"}, ranks=3
)
ON_THREE = pytest.mark.rows(_ONE_NODE)
ON_EACH_PATH = pytest.mark.rows(_ONE_NODE, _TWO_NODES)
