"""mpistream selftest"""

import argparse
import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import mpistream as ms
from mpistream import _settings
from mpistream.cli.failures import is_first_rank
from mpistream.cli.parsing import positive

_LENGTHS = (0, 1, 1000, 1 << 17)  # of int64: up to 1 MiB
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
        choices=_settings.TRANSPORTS,
        default="auto",
        help="the transport to ask for (default: MPISTREAM_TRANSPORT, or auto)",
    )
    parser.add_argument(
        "--require-transport",
        choices=[name for name in _settings.TRANSPORTS if name != "auto"],
        help="fail unless each check uses this transport, and no other except shm",
    )
    parser.add_argument(
        "--steps",
        type=positive,
        default=2000,
        help="exchanges in the long graph (default: %(default)s)",
    )
    parser.add_argument(
        "--timeout",
        type=positive,
        default=20,
        metavar="SECONDS",
        help="the limit on each wait (default: %(default)s)",
    )
    parser.set_defaults(run=run)


def _say(label: str, text: object) -> None:
    if is_first_rank():
        print(f"{label:22}{text}", flush=True)


def _advance(array: Any) -> None:
    array += 1


def _tally(wrong: Any, received: Any, expected: Any) -> None:
    wrong += (received != expected).sum()


class _Trial:
    """One check's queue and arrays. Only this class knows that they are on the host."""

    def __init__(self, comm: ms.Comm, queue: ms.Queue, timeout: float) -> None:
        self.comm, self._queue, self._timeout = comm, queue, timeout
        self.requests: list[ms.Request] = []
        self._wrong = self.array([0])

    def array(self, values: Any, stride: int = 1) -> Any:
        array = np.repeat(values, stride, axis=-1)
        return array[..., ::stride]

    def match(self, *requests: ms.Request) -> None:
        self.requests += requests
        ms.match(*requests, timeout=self._timeout)

    def replay(self, phases: list[tuple[list[ms.Request], Any, Any, Any]], times: int) -> None:
        """Each phase is its requests, what they send, where it arrives and what should."""
        queue = self._queue
        with queue.record() as graph:
            for requests, sent, received, expected in phases:
                queue.enqueue_kernel(_advance, sent)
                queue.enqueue_kernel(_advance, expected)
                queue.enqueue(*requests)
                queue.enqueue_kernel(_tally, self._wrong, received, expected)
        queue.enqueue_graph(graph, times)
        queue.synchronize(self._timeout)

    def judge(self) -> None:
        """At the end, so that no rank leaves the others waiting."""
        if count := int(self._wrong[0]):
            raise ms.TransportError(f"{count} elements arrived with the wrong value")


def _ring(trial: _Trial, length: int, stride: int, ready: bool, times: int) -> None:
    """Both ways round, and two buffers in turn: that keeps a ready send's promise."""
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


def _farthest(trial: _Trial) -> None:
    comm, buffer = trial.comm, trial.array([0])
    sends = [comm.send_init(buffer, comm.size - 1)] if comm.rank == 0 else []
    receives = [comm.recv_init(buffer, 0)] if comm.rank == comm.size - 1 else []
    trial.match(*sends, *receives)
    for send in sends:
        _say("farthest rank", send.explain())


def _perform(
    comm: ms.Comm, options: argparse.Namespace, name: str, check: Callable[[_Trial], None]
) -> set[str]:
    """Returns the transports that any rank used. If one rank fails, all raise."""
    required = options.require_transport
    with comm._open_context().agreeing(name), ms.Queue() as queue:
        trial = _Trial(comm, queue, options.timeout)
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
        comm = ms.Comm(transport=options.transport)
        _say("ranks", comm.size)
        nics = Counter(comm.mpi.allgather(comm._open_context().fabric or "none opened"))
        for nic, ranks in sorted(nics.items()):
            _say("NIC", f"{nic} (ranks: {ranks})")
        used = _perform(comm, options, name, _farthest)
        for name, check in checks.items():
            transports = _perform(comm, options, name, check)
            _say(name, f"ok ({'+'.join(sorted(transports)) or 'no messages'})")
            used |= transports
    except ms.Error:
        _say("FAIL", name)
        raise
    _say("PASS", f"over {'+'.join(sorted(used))}")
