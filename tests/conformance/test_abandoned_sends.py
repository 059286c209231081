"""The buffer of an aborted send is the user's again, and must not be delivered as its message."""

import numpy as np
import pytest

import mpistream as ms


@pytest.mark.only(stream="host")
@pytest.mark.parametrize("kind", ["send", "ring", "mpi"])
def test_later_contents_are_never_received_as_a_success(ctx, kind):
    data, result = ctx.array(np.ones(1_200_000), "comm"), np.zeros(600_000)
    request = (
        ctx.one_way(data)
        if kind == "send"
        else ctx.comm.reduce_scatter_init(data, result, algorithm=kind)
    )
    ms.match(request)
    ctx.barrier()
    if ctx.rank == 0:
        ctx.queue.enqueue_start(request)
        ctx.queue.synchronize()
        ctx.queue.abort()
        data[:] = -5
    ctx.barrier()
    if ctx.rank == 1:
        with pytest.raises(ms.PeerError, match="rank 0"):
            ctx.run(request)
    ctx.barrier()
