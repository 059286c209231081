"""Sweeps over ranks and sizes. A row's modelled times are its columns that end in `_us`."""

from collections.abc import Iterator, Sequence
from typing import Literal

from mpistream._base.errors import UsageError
from mpistream._tools.model import life
from mpistream._tools.model.alltoall import Exchange
from mpistream._tools.model.system import System
from mpistream._tools.model.traffic import make_counts
from mpistream._tools.tables import Row
from mpistream.patterns import cost
from mpistream.patterns.collectives import ALGORITHMS, Call

_ITEMSIZE = 4  # float32
_MOST_RANKS = 1 << 17
_MOST_MATRIX_RANKS = 8192  # Their matrix of counts takes 537 MB.
_MOST_MATRIX_NODES = 2048  # The planner's time grows nearly with the cube of the nodes.
_MOST_BYTES = 256 << 30  # This limits a rank's buffer.
_MOST_SIZES = 32  # Each size is a panel of the plot.


def _at_most(value: int, limit: int, what: str) -> None:
    if value > limit:
        raise UsageError(f"the model takes at most {limit:,} {what}, not {value:,}")


def _distinct(sizes: Sequence[int]) -> list[int]:
    _at_most(len(set(sizes)), _MOST_SIZES, "sizes")
    _at_most(max(sizes), _MOST_BYTES, "bytes")
    return sorted(set(sizes))


def _columns(seconds: dict[str, float]) -> Row:
    return {f"{name}_us": 1e6 * time for name, time in seconds.items()}


def times(row: Row) -> dict[str, float]:
    return {name.removesuffix("_us"): time for name, time in row.items() if name.endswith("_us")}


def of_life(system: System, shape: tuple[int, int], rank_counts: Sequence[int]) -> Iterator[Row]:
    _at_most(max(rank_counts), _MOST_RANKS, "ranks")
    for ranks in rank_counts:
        ready, standard = (life.generation(system, shape, ranks, mode) for mode in (True, False))
        seconds = {"ready": ready.seconds(system), "standard": standard.seconds(system)}
        seconds["fused"] = ready.fused_seconds(system)
        seconds["no-overhead"] = seconds["ready"] - system.life_overhead
        yield {"ranks": ranks, "dims": "x".join(map(str, ready.dims))} | _columns(seconds)


def of_collective(
    system: System,
    collective: Literal["allgather", "reduce_scatter", "allreduce"],
    sizes: Sequence[int],
    rank_counts: Sequence[int],
) -> Iterator[Row]:
    _at_most(max(rank_counts), _MOST_RANKS, "ranks")
    for size in _distinct(sizes):
        call = Call(collective, -(-size // _ITEMSIZE), _ITEMSIZE)
        for topology in map(system.topology, rank_counts):
            seconds = {one: cost.predict(call, one, topology, system.costs) for one in ALGORITHMS}
            best = min(seconds, key=seconds.__getitem__)
            yield {"bytes": size, "ranks": topology.size} | _columns(seconds) | {"best": best}


def crossovers(rows: Sequence[Row]) -> Iterator[Row]:
    """Yields the rank count, if any, from which each recursive algorithm beats its ring."""
    for size in dict.fromkeys(row["bytes"] for row in rows):
        descending = [row for row in reversed(rows) if row["bytes"] == size]
        for ring in ("ring", "hierarchical-ring"):
            recursive, start = ring.replace("ring", "recursive"), None
            for row in descending:
                # A lead must be more than a rounding error.
                if row[f"{recursive}_us"] >= row[f"{ring}_us"] * (1 - 1e-9):
                    break
                start = row["ranks"]
            yield {"bytes": size, "algorithm": recursive, "overtakes": ring, "from_ranks": start}


def of_alltoallv(
    system: System, load: str, skew: float, sizes: Sequence[int], rank_counts: Sequence[int]
) -> list[Row]:
    _at_most(max(rank_counts), _MOST_MATRIX_RANKS, "ranks in an all-to-allv")
    nodes = system.topology(max(rank_counts)).nodes
    _at_most(nodes, _MOST_MATRIX_NODES, "nodes in an all-to-allv")
    points = [(size, ranks) for size in _distinct(sizes) for ranks in rank_counts]
    # The largest goes first, since only its matrix can show that it is too large.
    return [_alltoallv(system, load, skew, *point) for point in reversed(points)][::-1]


def _alltoallv(system: System, load: str, skew: float, size: int, ranks: int) -> Row:
    topology = system.topology(ranks)
    exchange = Exchange(make_counts(load, topology, size, skew), topology, system.costs)
    _at_most(exchange.capacity, 2 * _MOST_BYTES, "bytes in a rank's two buffers")
    seconds = {"direct": exchange.direct(), "spread": exchange.spread(), "fast": exchange.fast()}
    return {"bytes": size, "ranks": ranks} | _columns(seconds | {"bound": exchange.bound()})
