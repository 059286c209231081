"""mpistream selftest"""

import argparse
import math
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import mpistream as ms
from mpistream._arrays import allocation, gpu
from mpistream._runtime import settings
from mpistream._tools.failures import is_first_rank
from mpistream._tools.life.game import DEVICES
from mpistream._tools.life.gpu_support import open_gpu
from mpistream._tools.parsing import positive

_LENGTHS = (0, 1, 1000, 1 << 17)  # These count int64 elements, up to 1 MiB.
_ROUNDS = 3
_HALO_BLOCK = 6


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "selftest",
        help="check that messages arrive intact on this system",
        description="Show which transport and NIC are chosen, and check the data of ring "
        "exchanges, a halo and a long graph. The status is 0 only if all pass.",
        example="mpiexec -n 2 mpistream selftest\n"
        "srun -N 2 --ntasks-per-node=8 mpistream selftest --require-transport ofi",
    )
    parser.add_argument(
        "--transport",
        choices=settings.TRANSPORTS,
        default="auto",
        help="the transport to ask for (default: MPISTREAM_TRANSPORT, or auto)",
    )
    parser.add_argument(
        "--require-transport",
        choices=[name for name in settings.TRANSPORTS if name != "auto"],
        help="fail unless each check uses this transport, and no other except shm",
    )
    text = "where the checks' buffers and streams are; a GPU needs CuPy"
    parser.option("--device", DEVICES, "host", text)
    parser.option("--steps", positive, 2000, "exchanges in the long graph")
    parser.option("--timeout", positive, 20, "the limit on each wait", metavar="SECONDS")
    parser.set_defaults(run=run)


def _say(label: str, text: object) -> None:
    if is_first_rank():
        print(f"{label:22}{text}", flush=True)


def _advance(array: Any) -> None:
    array += 1


def _tally(wrong: Any, received: Any, expected: Any) -> None:
    wrong += (received != expected).sum()


class _Trial:
    """One check's queue and arrays. `library` is NumPy or CuPy."""

    def __init__(self, comm: ms.Comm, queue: ms.Queue, library: Any, timeout: float) -> None:
        self.comm, self._queue, self._library, self._timeout = comm, queue, library, timeout
        self.requests: list[ms.Request] = []
        self._wrong = self.array([0])

    def array(self, values: Any, stride: int = 1) -> Any:
        array = self._library.asarray(np.repeat(values, stride, axis=-1))
        return array[..., ::stride]

    def match(self, *requests: ms.Request) -> None:
        self.requests += requests
        ms.match(*requests, timeout=self._timeout)

    def replay(self, phases: list[tuple[list[ms.Request], Any, Any, Any]], times: int) -> None:
        """A phase has its requests, and the arrays that are sent, received and expected."""
        queue = self._queue

        def enqueue() -> None:
            for requests, sent, received, expected in phases:
                queue.enqueue_kernel(_advance, sent)
                queue.enqueue_kernel(_advance, expected)
                queue.enqueue(*requests)
                queue.enqueue_kernel(_tally, self._wrong, received, expected)

        enqueue()  # CuPy cannot compile its kernels inside record()
        queue.synchronize(self._timeout)
        with queue.record() as graph:
            enqueue()
        queue.enqueue_graph(graph, times - 1)
        queue.synchronize(self._timeout)

    def judge(self) -> None:
        """Raises if any data was wrong. Raising earlier would leave the other ranks waiting."""
        if count := int(self._wrong[0]):
            raise ms.TransportError(f"{count} elements arrived with the wrong value")


def _ring(trial: _Trial, length: int, stride: int, ready: bool, times: int) -> None:
    """Sends both ways and alternates two buffers, so that a ready send's receive is posted."""
    comm = trial.comm

    def message(source: int, tag: int) -> Any:
        return np.arange(length) * 7919 + (source << 40) + (tag << 32)

    phases = []
    for phase in range(2):
        routes = [(2 * phase + way, shift) for way, shift in enumerate((1, -1))]
        sent = trial.array([message(comm.rank, tag) for tag, _ in routes], stride)
        expected = trial.array([message((comm.rank - s) % comm.size, tag) for tag, s in routes])
        received = trial.array(np.full((2, length), -1), stride)
        requests = []
        for way, (tag, shift) in enumerate(routes):
            requests += [
                comm.send_init(sent[way], (comm.rank + shift) % comm.size, tag, ready),
                comm.recv_init(received[way], (comm.rank - shift) % comm.size, tag),
            ]
        trial.match(*requests)
        phases.append((requests, sent, received, expected))
    trial.replay(phases, times)


def _rings(trial: _Trial, stride: int, ready: bool) -> None:
    for length in _LENGTHS:
        _ring(trial, length, stride, ready, _ROUNDS)


def _halo(trial: _Trial) -> None:
    dims = ms.Grid(trial.comm, (trial.comm.size,) * 3).dims
    grid = ms.Grid(trial.comm, [_HALO_BLOCK * blocks for blocks in dims], dims=dims)
    indices = np.ix_(*(range(part.start - 1, part.stop + 1) for part in grid.owned))
    cells = np.ravel_multi_index(indices, grid.shape, mode="wrap")
    start = np.full_like(cells, -1)
    start[grid.block] = cells[grid.block]
    field = trial.array(start)
    halo = grid.halo_init(field)
    trial.match(halo)
    trial.replay([([halo], field[grid.block], field, trial.array(cells))], 2 * _ROUNDS)


def _farthest(trial: _Trial, label: str, buffer: Any) -> None:
    comm = trial.comm
    sends = [comm.send_init(buffer, comm.size - 1)] if comm.rank == 0 else []
    receives = [comm.recv_init(buffer, 0)] if comm.rank == comm.size - 1 else []
    trial.match(*sends, *receives)
    for send in sends:
        _say(label, send.explain())


def _open_gpu(device: str) -> Any:
    """Collective. Returns a small buffer on this rank's GPU, or None if any rank has no GPU."""
    from mpistream._runtime.mpi import MPI

    if device != "host":
        open_gpu(device)
    try:
        has_gpu = gpu.count(gpu.vendor()) > 0
    except ms.TransportError:
        has_gpu = False
    if not MPI.COMM_WORLD.allreduce(has_gpu, MPI.LAND):
        return None
    place = gpu.Place(gpu.vendor(), ms.select_gpu())
    return allocation.GpuAllocation(place, (8,), 1, gpu.intake_stream(place))


def _show_routes(trial: _Trial, on_gpu: Any) -> None:
    _farthest(trial, "farthest rank", np.zeros(1))
    if on_gpu is None:
        return
    matched = len(trial.requests)
    try:
        _farthest(trial, "its GPU", on_gpu)
    except ms.TransportError as error:  # With --device, the checks will fail as well.
        del trial.requests[matched:]
        _say("its GPU", error)


def _perform(
    comm: ms.Comm, options: argparse.Namespace, name: str, check: Callable[[_Trial], None]
) -> set[str]:
    """Returns the transports that any rank used. If one rank fails, all raise."""
    required = options.require_transport
    library = np if options.device == "host" else sys.modules["cupy"]
    stream = None if library is np else library.cuda.get_current_stream()
    with comm._open_context().agreeing(name), ms.Queue(stream) as queue:
        trial = _Trial(comm, queue, library, options.timeout)
        check(trial)
        trial.judge()
        used = {part for request in trial.requests for part in str(request.transport).split("+")}
        for request in trial.requests:
            if required and set(str(request.transport).split("+")) - {required, "shm", "none"}:
                raise ms.TransportError(f"{required} is required, but: {request.explain()}")
            request.free()
    used = set().union(*comm.mpi.allgather(used)) - {"none"}
    if required and used and required not in used:
        raise ms.TransportError(
            f"{required} is required, but the ranks share a node and use shm; "
            f"run on two nodes, or add --transport {required}"
        )
    return used


def run(options: argparse.Namespace) -> None:
    checks: dict[str, Callable[[_Trial], None]] = {
        "standard ring": partial(_rings, stride=1, ready=False),
        "ready ring": partial(_rings, stride=1, ready=True),
        "strided standard ring": partial(_rings, stride=2, ready=False),
        "strided ready ring": partial(_rings, stride=2, ready=True),
        "3-D halo": _halo,
        "long graph": partial(
            _ring, length=8, stride=1, ready=False, times=math.ceil(options.steps / 2)
        ),
    }
    name = "setting up"
    try:
        on_gpu = _open_gpu(options.device)
        comm = ms.Comm(transport=options.transport)
        _say("ranks", comm.size)
        nics = Counter(comm.mpi.allgather(comm._open_context().fabric or "none opened"))
        for nic, ranks in sorted(nics.items()):
            _say("NIC", f"{nic} (ranks: {ranks})")
        used = _perform(comm, options, name, partial(_show_routes, on_gpu=on_gpu))
        for name, check in checks.items():
            transports = _perform(comm, options, name, check)
            _say(name, f"ok ({'+'.join(sorted(transports)) or 'no messages'})")
            used |= transports
    except ms.Error:
        _say("FAIL", name)
        raise
    _say("PASS", f"over {'+'.join(sorted(used))}")
