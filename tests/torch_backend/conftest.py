import pytest


@pytest.fixture(autouse=True)
def group(request):
    """Torch's default process group, on our back end, for each case that has ranks."""
    if "ctx" not in request.fixturenames or (ctx := request.getfixturevalue("ctx")) is None:
        yield None
        return
    import torch.distributed as dist

    from mpistream.torch import init_process_group

    init_process_group(ctx.comm, "mpistream")
    yield dist.group.WORLD
    ctx.barrier()
    if dist.is_initialized():
        dist.destroy_process_group()
