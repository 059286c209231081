"""Reports a failure once, not once for each rank."""

import select
import sys

import mpistream as ms
from mpistream._runtime.waiting import poll_until

_FAILURE_TAG = 32767
_OTHERS_FAIL_WITHIN = 3.0


def is_first_rank() -> bool:
    try:
        from mpistream._runtime.mpi import MPI
    except ms.TransportError:
        return True
    return MPI.COMM_WORLD.rank == 0


def has_lost_its_reader() -> bool:
    """Whether standard output is a pipe that its reader, such as `head`, has closed."""
    poller = select.poll()
    poller.register(sys.stdout, select.POLLERR)
    return bool(poller.poll(0))


def report_failure(error: Exception) -> int:
    """Returns the exit status. If the other ranks do not fail too, it ends the job."""
    status = 2 if isinstance(error, ms.UsageError) else 1
    try:
        from mpistream._runtime.mpi import MPI
    except ms.TransportError:
        print(f"mpistream: error: {error}", file=sys.stderr)
        return status

    # The messages are point-to-point, because ranks that have not failed may be in any collective.
    world = MPI.COMM_WORLD
    if world.rank == 0:
        requests = [
            world.Irecv([None, MPI.BYTE], rank, _FAILURE_TAG) for rank in range(1, world.size)
        ]
    else:
        requests = [world.Issend([None, MPI.BYTE], 0, _FAILURE_TAG)]
    is_shared = poll_until(lambda: MPI.Request.Testall(requests), _OTHERS_FAIL_WITHIN)
    if world.rank == 0 or not is_shared:
        where = "" if is_shared else f" on rank {world.rank}"
        print(f"mpistream: error{where}: {error}", file=sys.stderr, flush=True)
    if not is_shared:
        world.Abort(status)
    return status
