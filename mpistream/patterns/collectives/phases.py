"""The two phases of the large collectives: an all-gather and a reduce-scatter within a group."""

import numpy as np
import numpy.typing as npt

from mpistream.patterns.collectives.groups import FEW, Group, Shares, packed
from mpistream.patterns.collectives.moves import Moves
from mpistream.patterns.collectives.table import (
    FINAL,
    INPUT,
    OUTPUT,
    WIDE,
    WIDE_WIRE,
    Ints,
    Place,
    Route,
    Table,
)


def copy_own_block(table: Table) -> None:
    """Copies this rank's input to its block of an all-gather's output."""
    if not table.call.in_place:
        own = table.own
        table.copy(0, own.stop - own.start, Place(OUTPUT, own.start), Place(INPUT))


def gather(
    table: Table,
    start: int,
    group: Group,
    moves: Moves,
    shares: Shares,
    *,
    at_once: bool = False,
    has_root: bool = False,
) -> None:
    """Gives every member every share, in OUTPUT. With `has_root`, member 0 has them all already."""
    when = start if at_once else start + moves.stage
    to, origin = routes(table, group, moves, shares, is_folded=False)
    source, counts = Place(OUTPUT, shares.starts[moves.sent]), shares.counts[moves.sent]
    if start == 0 and table.call.collective == "allgather":  # our block is not in OUTPUT yet
        source = _either(np.equal(when, 0), Place(INPUT, source.offset - table.own.start), source)
    table.send(when, to, counts * (moves.to != 0) if has_root else counts, source)
    if not (has_root and group.me == 0):
        target = Place(OUTPUT, shares.starts[moves.received])
        table.recv(when, origin, shares.counts[moves.received], target)


def reduce(
    table: Table,
    start: int,
    group: Group,
    moves: Moves,
    shares: Shares,
    *,
    operand: Place,
    partial: Place | None,
    result: Place,
    flags: int = FINAL,
) -> None:
    """Gives every member the reduction of its own share, in `result`.

    `operand` and `partial` have an offset for each segment of each share, and may be the same. If
    `partial` is None, the least scratch that suffices is reserved for the partial results.
    """
    members, stage = len(group.ranks), moves.stages - 1 - moves.stage
    leaving, arriving = moves.received, moves.sent
    is_first, is_last = stage == 0, moves.stage == 0
    if partial is None:
        partial = _workspace(table, group, moves, shares, result)
    if moves.shape == "doubling" and members % 2 and operand.buffer != partial.buffer:
        odd = (group.me + members // 2) % members  # the first stage does not touch this share
        table.copy(start, shares.counts[odd], at(partial, odd), at(operand, odd))

    sends_operand = True if moves.shape == "direct" else is_first
    adds_to_operand = True if moves.shape == "ring" else is_first
    source = _either(sends_operand, at(operand, leaving), at(partial, leaving))
    so_far = at(partial, arriving)
    with_ = _either(adds_to_operand, at(operand, arriving), so_far)
    target = _either(is_last, result, so_far)
    wire = (source.buffer == WIDE) * WIDE_WIRE  # the peer sends from the same buffer as this rank

    origin, to = routes(table, group, moves, shares, is_folded=True)
    when = start + stage
    table.send(when, to, shares.counts[leaving], source)
    table.recv(when, origin, shares.counts[arriving], target, with_, wire | is_last * flags)


def at(place: Place, share: Ints) -> Place:
    return Place(place.buffer, np.asarray(place.offset)[share])


def _either(condition: bool | npt.NDArray[np.bool_], this: Place, other: Place) -> Place:
    if condition is True:
        return this
    buffer = np.where(condition, this.buffer, other.buffer)
    return Place(buffer, np.where(condition, this.offset, other.offset))


def _workspace(table: Table, group: Group, moves: Moves, shares: Shares, result: Place) -> Place:
    offsets = np.zeros_like(shares.counts)
    if moves.stages == 1:
        return Place(OUTPUT, offsets)  # there are no partial results
    if moves.shape == "direct" and (result.buffer == WIDE or not table.call.is_wide):
        return Place(result.buffer, offsets + result.offset)
    if moves.shape == "ring":  # one slot fills while the other drains
        slot = int(shares.counts.max())
        offsets[moves.sent[1:]] = moves.stage[:-1] % 2 * slot
        space = table.reserve(min(moves.stages - 1, 2) * slot)
    else:
        leaves_unchanged = (moves.stage[:, 0] == moves.stages - 1) | (moves.shape == "direct")
        kept = shares.counts.copy()
        kept[moves.received[leaves_unchanged]] = 0
        offsets, space = packed(kept), table.reserve(int(kept.sum()))
    return Place(space.buffer, space.offset + offsets)


def routes(
    table: Table, group: Group, moves: Moves, shares: Shares, is_folded: bool
) -> tuple[Route, Route]:
    members = len(group.ranks)
    elements = moves.width * (int(shares.counts.sum()) // members)
    is_many = moves.shape == "ring" and moves.stages > FEW
    is_staged = is_folded or (
        moves.shape == "doubling" and (members.bit_count() > 1 or _has_gaps(shares))
    )
    return (
        group.route(table, moves.to, elements, is_staged=is_staged, is_many=is_many),
        group.route(table, moves.origin, elements, is_staged=is_staged, is_many=is_many),
    )


def _has_gaps(shares: Shares) -> bool:
    return bool((shares.starts[1:] != (shares.starts + shares.counts)[:-1]).any())
