"""Shrinks a long vector to cells, which are runs of elements that no step ever splits.

Each row links runs of equal length. A cut in one run is copied to the other, until no new cut
appears. One element of a cell then stands for all of it, so the proof stays exact.
"""

from dataclasses import replace

import numpy as np

from mpistream.patterns.topology import Indices
from mpistream.patterns.verifier.world import (
    INPUT,
    JOINS,
    NONE,
    OUTPUT,
    RECV,
    SEND,
    Numbers,
    World,
    too_large,
)

MOST_ELEMENTS = 100_000_000  # the limit on the elements held or moved, unless they shrink
_MOST_ROWS, _MOST_CUTS = 1_000_000, 16_000_000  # past either, shrinking gives up


def shrink(world: World, partners: Numbers) -> World:
    elements = world.extent + world.moved
    is_long = world.extent > 100 * world.size**2 and elements > 10_000
    if elements <= MOST_ELEMENTS and not is_long:
        return world
    if len(world.steps) <= _MOST_ROWS and elements < 2**61:
        addresses = _addresses(world)
        cuts = _cuts(world, _links(world, partners, addresses))
        if cuts is not None:
            return _in_cells(world, cuts, addresses)
    if elements <= MOST_ELEMENTS:
        return world
    raise too_large(
        f"{elements:,} elements to hold or move, in too many pieces; the limit is "
        f"{MOST_ELEMENTS:,}, so try a shorter vector"
    )


def _addresses(world: World) -> dict[str, Indices]:
    """Returns the address of each row's source, target and `with`, or -1 where it has none."""
    steps, rank = world.steps, np.repeat(np.arange(world.size), np.diff(world.firsts))
    is_used = {"source": steps["kind"] != RECV, "target": steps["kind"] != SEND}
    is_used["with"] = is_used["target"] & (steps["with_buffer"] != NONE)
    return {
        role: np.where(used, world.bases[rank, steps[role + "_buffer"] * used] + steps[role], -1)
        for role, used in is_used.items()
    }


def _links(world: World, partners: Numbers, addresses: dict[str, Indices]) -> Indices:
    """Returns the runs that must be cut alike, as columns of two addresses and a length. The
    logical vector, and then the messages, get addresses after the buffers."""
    steps, edges, collective = world.steps, world.edges, world.goal.collective
    count, vector = steps["count"], world.extent
    offset = count.cumsum() - count
    head = np.maximum.accumulate(np.where(steps["flags"] & JOINS, 0, np.arange(len(steps))))
    send = np.where(steps["kind"] == RECV, partners[head], head)
    wire = vector + edges[-1] + offset[send] + offset - offset[head]
    links = [(address, wire, count * (address >= 0)) for address in addresses.values()]
    if collective:
        for buffer in (INPUT, OUTPUT):
            index = vector + world.starts(buffer)
            links.append((world.bases[:, buffer], index, world.sizes[:, buffer]))
    if collective == "alltoall":  # any block may land in the place of any other
        links.append((vector + edges[:-1], np.full(world.size, vector), np.diff(edges)))
    table = np.concatenate(links, axis=1)
    return table[:, table[2] > 0]


def _cuts(world: World, links: Indices) -> Indices | None:
    here, there, length = np.concatenate((links, links[[1, 0, 2]]), axis=1)
    ends = (world.bases + world.sizes).ravel()
    cuts = fresh = _distinct(
        here, here + length, world.bases.ravel(), ends, world.extent + world.edges
    )
    budget = _MOST_CUTS
    while len(fresh):
        first = fresh.searchsorted(here, side="right")
        inside = fresh.searchsorted(here + length) - first
        budget -= inside.sum() + (len(here) + len(cuts)) // 10 + 4000  # a pass costs time too
        if budget < 0:
            return None
        which = np.repeat(first - (inside.cumsum() - inside), inside) + np.arange(inside.sum())
        copies = _distinct(fresh[which] + np.repeat(there - here, inside))
        fresh = copies[cuts[cuts.searchsorted(copies)] != copies]
        cuts = np.insert(cuts, cuts.searchsorted(fresh), fresh)
    return cuts


def _distinct(*arrays: Indices) -> Indices:
    ordered = np.sort(np.concatenate(arrays))
    return ordered[np.diff(ordered, prepend=-1) > 0]


def _in_cells(world: World, cuts: Indices, addresses: dict[str, Indices]) -> World:
    steps, cell = world.steps.copy(), cuts.searchsorted
    either = np.where(steps["kind"] == SEND, addresses["source"], addresses["target"])
    steps["count"] = cell(either + steps["count"]) - cell(either)
    for role, address in addresses.items():
        steps[role] = cell(address) - cell(address - steps[role])
    bases, vector = cell(world.bases), cell(world.extent)
    return replace(
        world,
        steps=steps,
        bases=bases,
        sizes=cell(world.bases + world.sizes) - bases,
        edges=cell(world.extent + world.edges) - vector,
        addresses=cuts,
        indices=cuts[vector:] - world.extent,
    )
