"""Pictures of the torus. Each rank scales its own block down, so none holds the whole grid."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

import mpistream as ms
from mpistream._tools.life.game import Block

if TYPE_CHECKING:
    from PIL.Image import Image

LONGEST_SIDE = 1024
_ENLARGE_TO = 512
_FAINTEST = 64  # A pixel with any live cell is at least this dark, so that a lone glider shows.
_FRAME_MILLISECONDS = 60


def _count_in_squares(block: Block, owned: Sequence[slice], side: int) -> Block:
    """Counts the live cells in each square of the global grid that this block touches."""
    rows, columns = (
        np.arange(-(part.start % side), part.stop - part.start, side).clip(0) for part in owned
    )
    bands = np.stack([band.sum(axis=0, dtype=np.int64) for band in np.split(block, rows[1:])])
    return np.add.reduceat(bands, columns, axis=1)


def draw(grid: ms.Grid, block: Block) -> Block | None:
    """Collective. Returns grey levels on rank 0. The more live cells, the darker a pixel."""
    side = -(-max(grid.shape) // LONGEST_SIDE)
    corner = [part.start // side for part in grid.owned]
    tile = (corner, _count_in_squares(block, grid.owned, side)) if block.size else None
    tiles = grid.comm.mpi.gather(tile)
    if tiles is None:
        return None
    areas = np.outer(*(np.diff(np.arange(0, cells, side), append=cells) for cells in grid.shape))
    live = np.zeros_like(areas)
    for (top, left), counts in filter(None, tiles):
        live[top : top + counts.shape[0], left : left + counts.shape[1]] += counts
    ink = np.where(live, _FAINTEST + (255 - _FAINTEST) * live // areas, 0)
    return (255 - ink).astype(np.uint8)


def _image(greys: Block) -> "Image":
    from PIL import Image

    zoom = max(1, _ENLARGE_TO // max(greys.shape))
    return Image.fromarray(greys.repeat(zoom, axis=0).repeat(zoom, axis=1))


def write_png(file: BinaryIO, greys: Block) -> None:
    _image(greys).save(file, "PNG")


def write_gif(file: BinaryIO, frames: Sequence[Block]) -> None:
    first, *others = map(_image, frames)
    first.save(
        file, "GIF", save_all=True, append_images=others, duration=_FRAME_MILLISECONDS, loop=0
    )
