"""Times mpistream beside its peers. Our wrong result ends the run, but a peer's only drops it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import mpistream as ms
from mpistream._tools.bench.support.timing import Run, Timings, interleave_evenly, require

notes: list[str] = []  # about the peers that were left out


class Entry(NamedTuple):
    run: Run
    is_right: Callable[
        [], bool
    ]  # Collective. It sets the input, runs, and checks this rank's result.


def _attempt(comm: ms.Comm, what: str, step: Callable[[], Any]) -> Any:
    """Collective. Returns the step's result; or None, if it raised or was false on some rank."""
    try:
        result, failure = step(), "gave a wrong result"
    except Exception as error:
        result, failure = None, f"failed ({str(error) or type(error).__name__})"
    if failure := comm.mpi.allreduce("" if result else failure, op=max):
        notes.append(f"{what} {failure}, and was left out")
        return None
    return result


def race(
    comm: ms.Comm,
    what: str,
    ours: Mapping[str, Entry],
    peers: Mapping[str, Callable[[], Entry]],
    rounds: int,
    seconds: float,
) -> Timings:
    """Collective. Builds the peers, times all, and checks their results before and after."""

    def sound(entries: Mapping[str, Entry | None]) -> dict[str, Entry]:
        for name, entry in ours.items():
            require(comm.mpi, entry.is_right(), f"{what} by {name}")
        return dict(ours) | {
            name: entry
            for name, entry in entries.items()
            if entry and name in peers and _attempt(comm, f"{what} by {name}", entry.is_right)
        }

    built = {name: _attempt(comm, f"{what} by {name}", build) for name, build in peers.items()}
    entries = sound(built)
    runs = {name: entry.run for name, entry in entries.items()}
    samples = interleave_evenly(comm.mpi, runs, rounds, seconds).samples
    return Timings({name: samples[name] for name in sound(entries)})
