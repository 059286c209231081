"""Compares what the schedules left in each rank's OUTPUT with what the collective promises."""

import numpy as np

from mpistream.patterns.topology import Indices
from mpistream.patterns.verifier.running import ADDENDS, LEFT, RIGHT, UNWRITTEN, Machine
from mpistream.patterns.verifier.world import INPUT, OUTPUT, SEND, Numbers, ScheduleError, World

_RANKS_SHOWN = 8


def check(world: World, machine: Machine) -> None:
    if world.goal.collective == "barrier":
        _check_barrier(world, machine)
    elif world.goal.reduces:
        _Results(world, machine).check_sums()
    elif world.goal.collective:
        _Results(world, machine).check_copies()


def _check_barrier(world: World, machine: Machine) -> None:
    knows = np.unpackbits(machine.known.view(np.uint8), axis=1, count=world.size)
    if not knows.all():
        rank = int(knows.all(axis=1).argmin())
        late = _ranks(np.flatnonzero(knows[rank] == 0))
        raise ScheduleError(f"rank {rank} can leave the barrier without having heard from {late}")


class _Results:
    def __init__(self, world: World, machine: Machine) -> None:
        self.world, self.sums, self.extent = world, machine.sums, len(machine.memory)
        spans = zip(world.bases[:, OUTPUT].tolist(), world.sizes[:, OUTPUT].tolist(), strict=True)
        self.outputs = [machine.memory[base : base + count] for base, count in spans]
        collective = world.goal.collective
        # The address at which each rank's contribution to element 0 is, or would be.
        self.origins = world.bases[:, OUTPUT if collective == "bcast" else INPUT]
        self.origins = self.origins - world.starts(INPUT)

    def check_copies(self) -> None:
        world, edges = self.world, self.world.edges
        owner = np.repeat(np.arange(world.size), np.diff(edges))
        is_alltoall, index = world.goal.collective == "alltoall", np.arange(edges[-1])
        is_from_root = world.goal.collective in ("bcast", "scatter")
        expected = self.origins[world.goal.root if is_from_root else owner] + index
        starts = world.starts(OUTPUT)
        for rank, output in enumerate(self.outputs):
            terms = expected + edges[rank] - edges[owner] if is_alltoall else expected
            terms = terms[starts[rank] : starts[rank] + len(output)]
            if (is_wrong := output != 2 * terms).any():
                at = int(is_wrong.argmax())
                if output[at] >> 1 == terms[at]:
                    raise self._error(
                        rank, at, "has been through a FINAL step, but is no reduction"
                    )
                wanted = self._name(int(terms[at]))
                raise self._error(
                    rank, at, f"should be {wanted}, but is {self._name(output[at] >> 1)}"
                )

    def check_sums(self) -> None:
        world, is_shared = self.world, self.world.goal.collective == "allreduce"
        for rank, output in enumerate(self.outputs if is_shared else ()):
            if (differs := output != self.outputs[0]).any():
                at = int(differs.argmax())
                self._explain(0, at, at)
                self._explain(rank, at, at)
                how = "is reduced in another order than on rank 0, so their bits may differ"
                raise self._error(rank, at, how)

        values = self.outputs[0] if is_shared else np.concatenate(self.outputs)
        terms = values.astype(np.int64) >> 1
        is_right = (values != UNWRITTEN) & (self._addends(terms) == world.size)
        if world.goal.has_finals:
            is_right &= values & 1 == 1
        # A sum with one addend for each rank has no duplicate if it lacks no rank.
        index, users = np.arange(len(terms)), self._users(terms, np.flatnonzero(is_right))
        for origin in self.origins:
            is_right &= users[origin : origin + len(terms)] == index
        for suspect in np.flatnonzero(~is_right).tolist():
            rank = world.goal.root * (not is_shared)
            if world.goal.holds_a_block(OUTPUT):
                rank = int(world.edges.searchsorted(suspect, side="right")) - 1
            self._explain(rank, suspect - int(world.starts(OUTPUT)[rank]), suspect)

    def _explain(self, rank: int, at: int, index: int) -> None:
        """Raises if this element is wrong, whatever the other ranks hold."""
        value = int(self.outputs[rank][at])
        if value == UNWRITTEN:
            raise self._error(rank, at, "")
        times = self._times(value >> 1)
        for leaf in times:
            if leaf - self.origins[self._rank_of(leaf)] != index:
                wanted = f"should be made of every rank's input[{self.world.index(index)}]"
                raise self._error(rank, at, f"{wanted}, but takes {self._name(leaf)}")
        tally = np.array([times.get(origin + index, 0) for origin in self.origins.tolist()])
        faults = []
        if (tally == 0).any():
            faults.append(f"lacks the contribution of {_ranks(np.flatnonzero(tally == 0))}")
        if (tally > 1).any():
            faults.append(f"counts {_ranks(np.flatnonzero(tally > 1))} more than once")
        if not faults and self.world.goal.has_finals and not value & 1:
            faults.append("has been through no FINAL step, so an average would not be divided")
        if faults:
            raise self._error(rank, at, ", and ".join(faults))

    def _addends(self, terms: Indices) -> Indices:
        return np.where(terms < self.extent, 1, self.sums[(terms - self.extent).clip(0), ADDENDS])

    def _users(self, terms: Indices, chosen: Indices) -> Numbers:
        """Returns, for each address, the position of a chosen term that contains it, or -1."""
        users, level = np.full(self.extent, -1, np.int32), terms[chosen]
        while len(level):
            leaves, sums = (level < self.extent).nonzero()[0], (level >= self.extent).nonzero()[0]
            users[level[leaves]] = chosen[leaves]
            operands = self.sums.take(level[sums] - self.extent, axis=0)
            level = np.concatenate((operands[:, LEFT], operands[:, RIGHT]), dtype=np.int64)
            chosen = np.concatenate([chosen[sums]] * 2)
        return users

    def _times(self, term: int) -> dict[int, int]:
        """Counts how often each address occurs in a term, up to a limit of two."""
        times: dict[int, int] = {}
        stack = [term]
        while stack:
            term = stack.pop()
            if times.get(term, 0) < 2:
                times[term] = times.get(term, 0) + 1
                if term >= self.extent:
                    stack += self.sums[term - self.extent, LEFT : RIGHT + 1].tolist()
        return {term: count for term, count in times.items() if term < self.extent}

    def _rank_of(self, address: Indices | int) -> Indices:
        return np.asarray(self.world.bases[:, 0].searchsorted(address, side="right") - 1)

    def _name(self, term: int) -> str:
        if term >= self.extent:
            return "a reduction"
        rank, buffer = int(self._rank_of(term)), INPUT
        if self.world.goal.collective == "bcast":
            buffer = OUTPUT
        offset = term - int(self.world.bases[rank, buffer])
        return f"rank {rank}'s {self.world.element(rank, buffer, offset)}" if term >= 0 else ""

    def _error(self, rank: int, at: int, complaint: str) -> ScheduleError:
        world = self.world
        subject = f"rank {rank}'s {world.element(rank, OUTPUT, at)}"
        if self.outputs[rank][at] == UNWRITTEN:
            return ScheduleError(f"{subject} is never written")
        steps = world.steps[world.firsts[rank] : world.firsts[rank + 1]]
        writes = (steps["kind"] != SEND) & (steps["target_buffer"] == OUTPUT)
        writes &= (steps["target"] <= at) & (at < steps["target"] + steps["count"])
        if writes.any():
            row = world.firsts[rank] + np.flatnonzero(writes)[-1]
            subject += f", from its {world.action(row)} in round {world.steps[row]['round']},"
        return ScheduleError(f"{subject} {complaint}")


def _ranks(ranks: Indices) -> str:
    more = f" and {len(ranks) - _RANKS_SHOWN} more" if len(ranks) > _RANKS_SHOWN else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:_RANKS_SHOWN]))}{more}"
