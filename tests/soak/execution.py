"""Runs a program on one rank, which makes its own random choices wherever the rules allow."""

import time
from collections import Counter
from itertools import groupby
from random import Random

import mpistream as ms
from soak.collectives import Alltoallv
from soak.operations import Messages
from soak.parts import Part
from soak.programs import Create, Free, Repeat, Weave, uses_in

_NAPS = [0.00002, 0.0002, 0.0002, 0.003]  # the last is long enough for the progress thread


class Execution:
    def __init__(self, program, stream, mpis):
        """Runs the oracle. `mpis` has a communicator for each group that this rank is in."""
        self._program, self._stream = program, stream
        self._random = Random(f"{program.seed} on rank {mpis[0].rank}")
        self._parts = {
            operation: Part(operation, mpis[operation.group], self._random)
            for operation in program.operations
            if mpis[operation.group]
        }
        self._comms, self._queues, self._phases = [], [], []
        self._unrest = 0 if stream.is_compiled else self._random.choice([0, 0.02, 0.1])

    def open(self, comms, most_queues=3):
        self._comms = comms
        # Long replays would crawl if they had more threads than there are cores.
        count = (
            1 if self._stream.is_compiled else min(self._random.choice([1, 1, 2, 3]), most_queues)
        )
        self._queues = [self._stream.queue() for _ in range(count)]

    def run(self, phases):
        for phase in phases:
            self._phases.append(phase)
            match phase:
                case Create(operations):
                    self._create([self._parts[op] for op in operations if op in self._parts])
                case Free(operations):
                    for part in self._active(operations):
                        part.release()
                case _:
                    self._move_requests()
                    self._enqueue(phase, self._queues, is_recording=False)

    def verify(self):
        """Waits for the work, and counts the messages and other results that were checked."""
        self._synchronize()
        counts = Counter()
        for operation, part in self._parts.items():
            uses = part.verify(uses_in(self._phases, operation))
            if not isinstance(operation, Messages):
                counts["collectives"] += uses * (part.rank == 0)
            elif part.rank == operation.dest:
                counts["messages"] += uses * operation.count
        return counts

    def close(self):
        """In any order, and perhaps with work pending."""
        steps = [part.release for part in self._parts.values()]
        for step in self._shuffled(steps + [queue.free for queue in self._queues]):
            step()
        self._queues = []

    def abort(self):
        for queue in self._queues:
            queue.abort()

    def _active(self, operations):
        parts = filter(None, map(self._parts.get, operations))
        return [part for part in parts if part.requests]

    def _shuffled(self, things):
        return self._random.sample(things, len(things))

    def _happens(self):
        return self._random.random() < self._unrest

    def _synchronize(self):
        for queue in self._shuffled(self._queues):
            queue.synchronize()

    def _create(self, parts):
        if self._stream.is_gpu:  # where nothing may be allocated or matched behind a wait
            self._synchronize()
        for part in parts:
            part.init(self._comms[part.operation.group], self._stream)
            self._place(part)
        order = self._shuffled(parts)
        pending = [ms.imatch(*part.requests) for part in order if self._random.random() < 0.5]
        for matching in pending:
            matching.test()
        ms.match(*(request for part in order for request in part.requests))
        for part in parts:
            if isinstance(part.operation, Alltoallv):
                part.set_counts(0)

    def _place(self, part):
        """GPU queues may be serialised, so there only the first carries requests."""
        part.queue = self._queues[0] if self._stream.is_gpu else self._random.choice(self._queues)
        for pair in self._program.credits.items():
            if part.operation in pair:
                for each in pair:
                    self._parts[each].queue = part.queue

    def _move_requests(self):
        if self._random.random() < 0.15:
            self._synchronize()
            self._queues = self._shuffled(self._queues)
            for part in self._active(self._parts):
                self._place(part)

    def _enqueue(self, phase, queues, is_recording):
        """Enqueues the share of `queues` in a Weave or a Repeat."""
        if isinstance(phase, Weave):
            self._weave(phase, queues, is_recording)
        elif not self._stream.is_compiled and self._random.random() < 0.3:
            for inner in phase.body * phase.times:
                self._enqueue(inner, queues, is_recording)
        else:
            for queue in queues[:1] if self._stream.is_gpu else queues:
                graph, first = self._record(phase.body, queue), self._random.randint(0, phase.times)
                queue.enqueue_graph(graph, first)
                queue.enqueue_graph(graph, phase.times - first)

    def _record(self, body, queue):
        if self._stream.is_gpu:  # which cannot replay a graph within a graph
            while any(isinstance(inner, Repeat) for inner in body):
                body = [
                    each
                    for inner in body
                    for each in (inner.body * inner.times if isinstance(inner, Repeat) else [inner])
                ]
        graphs = [isinstance(inner, Repeat) and self._record(inner.body, queue) for inner in body]
        with queue.record() as graph:
            for inner, inner_graph in zip(body, graphs, strict=True):
                if inner_graph:
                    queue.enqueue_graph(inner_graph, inner.times)
                else:
                    self._weave(inner, [queue], is_recording=True)
        return graph

    def _weave(self, weave, queues, is_recording):
        random, events = self._random, []
        for operation, opens, meets, closes in weave.uses:
            for part in self._active([operation]):
                if part.queue in queues:
                    events.append((random.uniform(opens, meets), "start", part))
                    events.append((random.uniform(meets, closes), "wait", part))
        for operation, version, moment in weave.recounts:
            events += [(moment, version, part) for part in self._active([operation])]
        events.sort(key=lambda event: event[0])

        started = {queue: set() for queue in queues}
        for (action, queue, _), batch in groupby(events, self._batch_key):
            parts = [part for _, _, part in batch]
            requests = self._shuffled([request for part in parts for request in part.requests])
            if action == "start":
                queue.enqueue_start(*requests)
                started[queue].update(parts)
                for part in parts:
                    part.started_version = part.version
            elif action == "wait":
                started[queue].difference_update(parts)
                takes_all = not started[queue] and random.random() < 0.5
                queue.enqueue_wait(*([] if takes_all else requests))
                self._check(parts, queue, queue if is_recording else random.choice(queues))
            else:
                for part in parts:
                    part.set_counts(action)
            self._disturb(queue, is_recording)

    def _batch_key(self, event):
        _, action, part = event
        return action, part.queue, self._random.random() < 0.2

    def _check(self, parts, queue, checker):
        """If another queue checks, only events keep the data right."""
        if checker is not queue:
            checker.enqueue_wait(queue.enqueue_event())
        for part in parts:
            part.enqueue_turn(self._stream, checker)
        if checker is not queue:
            queue.enqueue_wait(checker.enqueue_event())

    def _disturb(self, queue, is_recording):
        if self._happens():
            self._stream.enqueue_nap(queue, self._random.choice(_NAPS))
        if is_recording:
            return
        if self._happens():
            time.sleep(self._random.choice(_NAPS))
        # A peer's GPU may need a wait that it enqueues only after its next set_counts.
        if self._happens() and not self._stream.is_gpu:
            self._random.choice([queue.synchronize, lambda: queue.enqueue_event().wait()])()
