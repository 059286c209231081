"""What the tests of the torch.distributed back end share."""

from contextlib import contextmanager
from unittest import mock

import torch
import torch.distributed as dist

from mpistream.torch._backend import staging

# Newer releases of torch have renamed these two calls.
all_gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
reduce_scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


def values(seed, length):
    """Whole numbers, so that every order of addition gives the same sum."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-1000, 1000, [length], generator=generator).float()


@contextmanager
def matches():
    """Yields a list of the requests that the back end matches in the block."""
    made, match = [], staging.match
    with mock.patch.object(staging, "match", lambda one: (made.append(one), match(one))):
        yield made
