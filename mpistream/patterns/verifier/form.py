"""Checks each row against the rules of the format, and pairs the messages."""

from typing import Any

import numpy as np

from mpistream.patterns.steps import Buffer, Steps
from mpistream.patterns.topology import Indices
from mpistream.patterns.verifier.compiling import maybe_compiled
from mpistream.patterns.verifier.world import (
    COPY,
    FINAL,
    INPUT,
    JOINS,
    NONE,
    PIPED,
    RECV,
    SEND,
    STRIPED,
    WIDE,
    WIDE_WIRE,
    Fault,
    Numbers,
    ScheduleError,
    World,
)

_KIND, _ORDER, _PEER, _BOUNDS, _WRITES_INPUT, _JOIN, _STRIPES = range(1, 8)
_UNPAIRED, _SIZE, _WIDTH, _CHANNEL, _CROWDED_PIPE, _MIXED_PIPE = range(8, 14)
_ROLES = ("source", "target", "with")
_NOBODY = -1

_COMPLAINTS = {
    _KIND: "is not a send, a receive or a copy",
    _ORDER: "follows a step of a later round",
    _PEER: "names a rank that does not exist",
    _WRITES_INPUT: "writes to the input, which may only be read",
    _JOIN: "joins a row that differs in its round, kind, peer, tag, flags, width or folding",
    _STRIPES: "is striped but not piped",
    _WIDTH: "and {other} disagree on whether the message is wide",
    _CHANNEL: "and {other} disagree on whether the message is piped or striped",
    _CROWDED_PIPE: "is the second message of its pipe in that round",
    _MIXED_PIPE: "shares a pipe with {other}, but only one of them is striped",
}


def check(world: World) -> Numbers:
    """Returns an array that maps each message's first row to the first row of its other end."""
    rows = len(world.steps)
    partners, links = np.full(rows, _NOBODY, np.int32), np.empty(rows, np.int32)
    heads = np.full((world.size + 1, world.size), _NOBODY, np.int32)
    check_rows = maybe_compiled(_check_rows, 20 * rows, _fits, _continues)
    pair = maybe_compiled(_pair, 20 * rows, _length)
    fault = check_rows(world.steps, world.firsts, world.sizes)
    if not fault[0]:
        fault = pair(world.steps, world.firsts, partners, links, heads[:-1], heads[-1])
    if fault[0]:
        raise ScheduleError(f"{world.where(fault[1])} {_complaint(world, *fault)}")
    return partners


def _check_rows(steps: Steps, firsts: Indices, sizes: Indices) -> Fault:
    for rank in range(len(sizes)):
        for row in range(firsts[rank], firsts[rank + 1]):
            step, is_first = steps[row], row == firsts[rank]
            kind, count = step["kind"], step["count"]
            if kind > COPY:
                return _KIND, row, 0
            if not is_first and step["round"] < steps[row - 1]["round"]:
                return _ORDER, row, 0
            if kind != COPY and not 0 <= step["peer"] < len(sizes):
                return _PEER, row, 0
            if kind != RECV and not _fits(
                sizes, rank, step["source_buffer"], step["source"], count
            ):
                return _BOUNDS, row, 0
            if kind != SEND:
                if not _fits(sizes, rank, step["target_buffer"], step["target"], count):
                    return _BOUNDS, row, 1
                is_folded = step["with_buffer"] != NONE
                if is_folded and not _fits(sizes, rank, step["with_buffer"], step["with"], count):
                    return _BOUNDS, row, 2
                if step["target_buffer"] == INPUT:
                    return _WRITES_INPUT, row, 0
            if step["flags"] & JOINS and (is_first or not _continues(step, steps[row - 1])):
                return _JOIN, row, 0
            if step["flags"] & (PIPED | STRIPED) == STRIPED:
                return _STRIPES, row, 0
    return 0, 0, 0


def _fits(sizes: Indices, rank: int, buffer: int, offset: int, count: int) -> Any:
    return buffer <= WIDE and count >= 0 and 0 <= offset <= sizes[rank, buffer] - count


def _continues(step: Any, before: Any) -> Any:
    return (
        step["kind"] == before["kind"] != COPY
        and step["round"] == before["round"]
        and step["peer"] == before["peer"]
        and step["tag"] == before["tag"]
        and step["flags"] | FINAL == before["flags"] | FINAL | JOINS
        and (step["with_buffer"] == NONE) == (before["with_buffer"] == NONE)
        and (step["source_buffer"] == WIDE) == (before["source_buffer"] == WIDE)
    )


def _pair(
    steps: Steps,
    firsts: Indices,
    partners: Numbers,
    links: Numbers,
    unpaired: Numbers,
    piped: Numbers,
) -> Fault:
    """Pairs sends with receives. `links` holds the next pointers of two kinds of linked list:
    `unpaired[receiver, sender]` heads the sends that lack a receive, and `piped[sender]` heads one
    receiver's piped receives, latest first."""
    for rank in range(len(unpaired)):
        for row in range(firsts[rank + 1] - 1, firsts[rank] - 1, -1):
            step = steps[row]
            if step["kind"] == SEND and not step["flags"] & JOINS:
                links[row] = unpaired[step["peer"], rank]
                unpaired[step["peer"], rank] = row

    for rank in range(len(unpaired)):
        for row in range(firsts[rank], firsts[rank + 1]):
            step = steps[row]
            if step["kind"] != RECV or step["flags"] & JOINS:
                continue
            peer, before, send = step["peer"], _NOBODY, unpaired[rank, step["peer"]]
            while send != _NOBODY and steps[send]["tag"] != step["tag"]:
                before, send = send, links[send]
            if send == _NOBODY:
                return _UNPAIRED, row, 0
            if before == _NOBODY:
                unpaired[rank, peer] = links[send]
            else:
                links[before] = links[send]
            partners[row], partners[send] = send, row

            if _length(steps, row) != _length(steps, send):
                return _SIZE, row, send
            if (steps[send]["source_buffer"] == WIDE) != (step["flags"] & WIDE_WIRE != 0):
                return _WIDTH, row, send
            if (step["flags"] ^ steps[send]["flags"]) & (PIPED | STRIPED):
                return _CHANNEL, row, send
            if step["flags"] & PIPED:
                last = links[row] = piped[peer]
                piped[peer] = row
                while last >= firsts[rank] and steps[last]["tag"] != step["tag"]:
                    last = links[last]
                if last < firsts[rank]:
                    continue
                if steps[last]["round"] == step["round"]:
                    return _CROWDED_PIPE, row, 0
                if steps[partners[last]]["round"] == steps[send]["round"]:
                    return _CROWDED_PIPE, send, 0
                if (steps[last]["flags"] ^ step["flags"]) & STRIPED:
                    return _MIXED_PIPE, row, last
        for peer in range(len(unpaired)):
            if unpaired[rank, peer] != _NOBODY:
                return _UNPAIRED, unpaired[rank, peer], 0
    return 0, 0, 0


def _length(steps: Steps, row: int) -> Any:
    total, row = steps[row]["count"], row + 1
    while row < len(steps) and steps[row]["flags"] & JOINS:
        total, row = total + steps[row]["count"], row + 1
    return total


def _complaint(world: World, code: int, row: int, detail: int) -> str:
    step = world.steps[row]
    if code == _BOUNDS:
        buffer, start = step[_ROLES[detail] + "_buffer"], int(step[_ROLES[detail]])
        if not NONE < buffer <= WIDE:
            return f"has no buffer for its {_ROLES[detail]}"
        span = f"{Buffer(buffer).name.lower()}[{start}:{start + int(step['count'])}]"
        return f"uses {span}, but that has {world.sizes[world.rank_of(row), buffer]} elements"
    if code == _UNPAIRED:
        lacking = (
            "receives fewer messages from" if step["kind"] == SEND else "sends fewer messages to"
        )
        tag = f" with tag {step['tag']}" if step["tag"] else ""
        return f"has no partner: rank {step['peer']} {lacking} it{tag}"
    if code == _SIZE:
        wanted, sent = _length(world.steps, row), _length(world.steps, detail)
        return f"takes {wanted} elements, but {world.where(detail)} gives {sent}"
    return _COMPLAINTS[code].format(other=world.where(detail))
