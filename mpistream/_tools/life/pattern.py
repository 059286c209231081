"""Pattern files. Each is read twice, in chunks: to check and measure it, then to place it."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TextIO

import mpistream as ms
from mpistream._base.files import opened
from mpistream._tools.life import plaintext, rle
from mpistream._tools.life.cell_runs import BadLine, Runs, Shape, too_large
from mpistream._tools.life.game import DEFAULT_SIZE, Block
from mpistream._tools.life.header import Header, read_header, spell_header
from mpistream._tools.life.rule import CONWAY, Rule

LARGEST_FILE = 4 << 30
LARGEST_UNPACKED = 256 << 20

_GZIP = b"\x1f\x8b"
_PACKED = (_GZIP, b"PK\x03\x04", b"BZh", b"\xfd7zX", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf")


@dataclass(frozen=True)
class Pattern:
    """A file that has been checked, and its place on the torus."""

    path: Path
    shape: Shape
    torus: Shape
    corner: Shape
    rule: Rule
    generation: int

    def runs(self) -> Iterator[Runs]:
        """Yields batches of runs, whose positions count from the pattern's corner."""
        with _open(self.path, needs_rule=False) as (file, header):
            yield from (runs for runs, _ in _decode(file, header, self.shape))


def read_pattern(path: Path, size: Shape | None = None, rule: Rule | None = None) -> Pattern:
    """The `size` of the torus and the `rule` override those that the file names."""
    with _open(path, needs_rule=rule is None) as (file, header):
        torus, shape = size or header.torus or DEFAULT_SIZE, header.shape
        if shape[0] > torus[0] or shape[1] > torus[1]:
            raise BadLine(header.size_line, too_large(shape, torus))
        for _, (rows, columns) in _decode(file, header, torus):  # A header may understate the size.
            shape = max(shape[0], rows), max(shape[1], columns)
    corner = _corner(header, shape, torus)
    return Pattern(path, shape, torus, corner, rule or header.rule or CONWAY, header.generation)


def write_pattern(file: BinaryIO, cells: Block, rule: Rule, generation: int) -> None:
    """Saves a whole torus as RLE."""
    file.write(spell_header((len(cells), cells.shape[1]), rule, generation).encode())
    file.writelines(rle.encode(cells == 0 if rule.background(generation) else cells))


def _corner(header: Header, shape: Shape, torus: Shape) -> Shape:
    """A pattern keeps its place on the torus that it was saved from. On others it is centred."""
    spare_rows, spare_columns = torus[0] - shape[0], torus[1] - shape[1]
    if header.position is not None and header.torus == torus:
        top, left = header.position[0] + torus[0] // 2, header.position[1] + torus[1] // 2
        if 0 <= top <= spare_rows and 0 <= left <= spare_columns:
            return top, left
    return spare_rows // 2, spare_columns // 2


def _decode(file: TextIO, header: Header, room: Shape) -> Iterator[tuple[Runs, Shape]]:
    """Yields batches of runs, each with a shape that is large enough for it."""
    if header.is_plaintext:
        yield from plaintext.decode(file, header.cells_line, room)
        return
    for runs in rle.decode(file, header.cells_line, room, header.has_other_rule):
        yield runs, (int(runs.rows.max(initial=-1)) + 1, int(runs.stops.max(initial=0)))


def _unpacked(path: Path, raw: BinaryIO) -> gzip.GzipFile:
    data = gzip.GzipFile(fileobj=raw)
    # This also tests the checksum at the end, which the RLE reader never reaches.
    if data.seek(LARGEST_UNPACKED + 1) > LARGEST_UNPACKED:
        limit = f"{LARGEST_UNPACKED >> 20} MiB"
        raise ms.UsageError(f"{path} unpacks to more than the limit of {limit}; gunzip it first")
    data.rewind()
    return data


@contextmanager
def _open(path: Path, needs_rule: bool) -> Iterator[tuple[TextIO, Header]]:
    with opened(path, LARGEST_FILE) as raw:
        try:
            data = _unpacked(path, raw) if raw.peek(2).startswith(_GZIP) else raw
            start = data.peek(4)
            if start.startswith(_PACKED):
                raise ms.UsageError(f"{path} is compressed; unpack it first, as only gzip is read")
            is_named_plaintext = path.name.lower().removesuffix(".gz").endswith(".cells")
            # Like JSON, a pattern begins with an ASCII character, so four bytes tell UTF-8, -16 and
            # -32 apart. A legacy code page can affect only the comments.
            with io.TextIOWrapper(data, json.detect_encoding(start), errors="replace") as file:
                yield file, read_header(file, is_named_plaintext, needs_rule)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ms.UsageError(f"{path} is damaged; gzip says: {error}") from None
        except BadLine as error:
            raise ms.UsageError(f"{path}, {error}") from None
