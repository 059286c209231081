"""One rank's part in an operation: its memory, its requests, and what the oracle expects."""

from typing import NamedTuple

import numpy as np

from soak import layouts, streams

# Uses take these sets of data in turn. With two, a stale half of a double buffer would pass.
_DATA_SETS = 3


class WrongData(AssertionError):
    pass


class _Block(NamedTuple):
    """A buffer with its gaps and margins. An image has a row of bytes for each set of data."""

    layout: layouts.Layout
    before: np.ndarray
    after: list  # an image for each version of the counts
    tally: np.ndarray


def _image(elements):
    return np.ascontiguousarray(elements.T).view(np.uint8)


class Part:
    def __init__(self, operation, mpi, random):
        """Collective on `mpi`, as it runs the oracle. It does not call mpistream."""
        self.operation, self.rank = operation, mpi.rank
        self.requests, self.queue = [], None
        self.version = self.started_version = 0
        self._random, self._memories, self._blocks = random, [], []

        generator = np.random.default_rng(random.getrandbits(64))
        shapes = operation.shapes(mpi.rank, mpi.size)
        contents, places = [], []
        for shape in shapes:
            stored = layouts.folded(random, shape) if operation.has_free_shape else shape
            layout = layouts.draw(random, stored)
            contents.append(operation.values(generator, (layout.length, _DATA_SETS)))
            places.append(layout.view(np.arange(layout.length)).reshape(shape))
            self._blocks.append(_Block(layout, _image(contents[-1]), [], np.zeros(4, np.int64)))

        for version in range(operation.versions):
            pairs = list(zip(contents, places, strict=True))
            packed = [np.ascontiguousarray(content[place]) for content, place in pairs]
            operation.oracle(mpi, packed, version)
            for block, (content, place), result in zip(self._blocks, pairs, packed, strict=True):
                expected = content.copy()
                expected[place] = result
                block.after.append(_image(expected))

    def init(self, comm, stream):
        buffers = []
        for block in self._blocks:
            values = block.before[0].view(self.operation.dtype)
            flat = stream.array(values, self._random.choice([comm, None]))
            self._memories.append(flat.view(np.uint8))
            buffers.append(block.layout.view(flat))
        self.requests = self.operation.init(comm, buffers)

    def set_counts(self, version):
        self.operation.set_counts(*self.requests, self.rank, version)
        self.version = version

    def enqueue_turn(self, stream, queue):
        for memory, block in zip(self._memories, self._blocks, strict=True):
            after = block.after[self.started_version]
            stream.enqueue_turn(queue, memory, block.before, after, block.tally)

    def release(self):
        """Frees or only drops the requests. Enqueued work must keep alive what it needs."""
        if self._random.random() < 0.5:
            for request in self.requests:
                request.free()
        self.requests, self._memories = [], []

    def verify(self, uses):
        """After a synchronize. Returns how many uses the kernels checked."""
        for number, block in enumerate(self._blocks):
            turns, wrong, first, byte = block.tally
            if wrong or turns != uses:
                raise WrongData(
                    f"wrong data in {wrong} of {turns} uses ({uses} were enqueued), first in use "
                    f"{first} at byte {byte} of buffer {number}, {block.layout}, {self.operation}"
                )
        return int(self._blocks[0].tally[streams.TURNS]) if self._blocks else 0
