"""The figures of a run, under the names that `--json` gives them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from mpistream._tools.report.reading import BYTES, MPI_PEER, PEER, WAIT_NS, Operation, Table, Totals
from mpistream._tools.tables import Row

PERCENTILES = {"p50_us": 500, "p90_us": 900, "p99_us": 990, "p999_us": 999}  # In thousandths.
_STANDS_OUT = 0.1  # A straggler delays the others by more than this share of the run.


def summarise(run: Sequence[Totals]) -> Row:
    caused, suffered = _blame(run)
    elapsed = sum(each.elapsed_ns for each in run)
    waiting = sum(each.waiting_ns for each in run)
    seconds = max(each.elapsed_ns for each in run) / 1e9
    # A rank that is late only because it waits for another passes the blame on.
    balance = caused - suffered
    worst = int(np.argmax(balance))
    return {
        "seconds": seconds,
        "wait_share": waiting / max(elapsed, 1),
        "straggler": worst if balance[worst] > _STANDS_OUT * seconds else None,
        "ranks": [_of_rank(each, float(caused[each.rank])) for each in run],
        "operations": list(_operations(run)),
    }


def pairs(run: Sequence[Totals]) -> Iterator[Row]:
    for each in run:
        for peer, size, messages, _ in _with_ranks(each.sent).tolist():
            yield {"source": each.rank, "target": peer, "bytes": size, "messages": messages}


def heat_maps(run: Sequence[Totals], most_cells: int) -> tuple[int, NDArray[np.float64]]:
    """Returns the ranks per cell, and matrices by rank and peer of bytes sent and time waited."""
    group = -(-len(run) // most_cells)
    cells = -(-len(run) // group)
    sent, waited = maps = np.zeros((2, cells, cells))
    for each in run:
        flows = _with_ranks(each.sent)
        np.add.at(sent[each.rank // group], flows[:, PEER] // group, flows[:, BYTES])
        flows = _with_ranks(np.concatenate([each.sent, each.received]))
        np.add.at(waited[each.rank // group], flows[:, PEER] // group, flows[:, WAIT_NS] / 1e9)
    return group, maps


def _with_ranks(flows: Table) -> Table:
    return flows.compress(flows[:, PEER] != MPI_PEER, axis=0)


def _blame(run: Sequence[Totals]) -> NDArray[np.float64]:
    """Returns the seconds that others waited for each rank, and that it waited for others."""
    caused, suffered = both = np.zeros((2, len(run)))
    in_mpi = {}
    for each in run:
        flows = np.concatenate([each.sent, each.received])
        flows = flows[flows[:, PEER] != each.rank]
        peers, seconds = flows[:, PEER], flows[:, WAIT_NS] / 1e9
        is_mpi = peers == MPI_PEER
        np.add.at(caused, peers[~is_mpi], seconds[~is_mpi])
        suffered[each.rank] = seconds.sum()
        if is_mpi.any():
            in_mpi[each.rank] = seconds[is_mpi].sum()
    # MPI does not say whom a collective waits for, so the other ranks that use one share the blame.
    total = sum(in_mpi.values())
    for rank, own in in_mpi.items():
        caused[rank] += (total - own) / max(len(in_mpi) - 1, 1)
    return both


def _of_rank(totals: Totals, caused_seconds: float) -> Row:
    def size(flows: Table) -> int:
        return sum(flows[:, BYTES].tolist())

    sent = size(_with_ranks(totals.sent))
    return {
        "rank": totals.rank,
        "host": totals.host,
        "seconds": totals.elapsed_ns / 1e9,
        "wait_seconds": totals.waiting_ns / 1e9,
        "wait_share": totals.waiting_ns / max(totals.elapsed_ns, 1),
        "awaited_seconds": caused_seconds,
        "bytes_sent": sent,
        "bytes_received": size(_with_ranks(totals.received)),
        "mpi_bytes": size(totals.sent) - sent,
        "has_ended": totals.has_ended,
        "failure": totals.failure or None,
        "clock_error_us": totals.clock_error_ns / 1e3 if totals.run else None,
        "dropped_spans": totals.dropped,
        "is_sampled": totals.is_sampled,
        "unseen_starts": totals.unseen,
    }


def _operations(run: Sequence[Totals]) -> Iterator[Row]:
    kinds: dict[tuple[str, int | None], list[tuple[int, Operation]]] = defaultdict(list)
    for each in run:
        for operation in each.operations:
            if operation.latencies[:, 1].any():
                kinds[operation.name, operation.bytes].append((each.rank, operation))
    for name, size in sorted(kinds, key=lambda kind: (kind[0], kind[1] or 0)):
        parts = kinds[name, size]
        rank, slowest = max(parts, key=lambda part: part[1].max_ns)
        buckets = np.concatenate([operation.latencies for _, operation in parts])
        times, counts = buckets[np.argsort(buckets[:, 0])].T
        so_far = np.cumsum(counts, dtype=np.float64)
        row: Row = {"name": name, "bytes": size, "count": int(so_far[-1])}
        row["total_seconds"] = float(np.dot(times / 1e9, counts))
        for column, thousandths in PERCENTILES.items():
            time = int(times[np.searchsorted(so_far * 1000, so_far[-1] * thousandths)])
            row[column] = min(time, slowest.max_ns) / 1e3
        yield row | {"max_us": slowest.max_ns / 1e3, "max_rank": rank}
