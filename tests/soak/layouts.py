"""Random ways to lay an array into a flat block of memory."""

import math
from typing import NamedTuple


class Layout(NamedTuple):
    margin: int  # elements before and after, which nothing may write
    padded: tuple
    order: tuple  # the axes, from the slowest in memory
    slices: tuple

    @property
    def length(self):
        return math.prod(self.padded) + 2 * self.margin

    def view(self, flat):
        stored = flat[self.margin : self.length - self.margin]
        stored = stored.reshape([self.padded[axis] for axis in self.order])
        return stored.transpose(*map(self.order.index, range(len(self.order))))[self.slices]


def folded(random, shape):
    """The same elements, perhaps with the last axis cut in two."""
    factor = random.choice([1, 1, 2, 3, 4, 7])
    if factor == 1 or shape[-1] % factor:
        return shape
    return *shape[:-1], *random.sample([factor, shape[-1] // factor], 2)


def draw(random, shape):
    padded, order, slices = list(shape), list(range(len(shape))), [slice(None)] * len(shape)
    if random.random() < 0.4:
        random.shuffle(order)
        axis = random.randrange(len(shape))
        size = shape[axis]
        padded[axis], slices[axis] = random.choice(
            [
                (size, slice(None)),
                (size, slice(None, None, -1)),
                (2 * size, slice(1, None, 2)),
                (size + 3, slice(2, -1)),
            ]
        )
    return Layout(random.choice([1, 3, 16]), tuple(padded), tuple(order), tuple(slices))
