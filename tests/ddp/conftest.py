import pytest


@pytest.fixture
def group(ctx):
    """Torch's default process group."""
    if ctx is None:  # the ranks have the real one
        yield
        return
    import torch

    from mpistream.torch import init_process_group

    init_process_group(ctx.comm, "gloo")
    yield
    ctx.barrier()
    torch.distributed.destroy_process_group()
