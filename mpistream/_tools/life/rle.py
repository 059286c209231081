"""The cells of an RLE file. Both directions work on whole chunks with NumPy, for speed."""

import re
from collections.abc import Iterator
from typing import TextIO

import numpy as np

from mpistream._tools.life.cell_runs import (
    CHUNK,
    BadLine,
    Integers,
    Runs,
    Shape,
    find_runs,
    too_large,
)
from mpistream._tools.life.game import Block

_MOST_DIGITS = 12  # With this limit, the sum of a chunk's counts cannot overflow.
_LINE = 60  # A line ends with the item that passes this column, so it fits the customary 70.
_COMMENT = re.compile(r"#.*")
_HIGHER_STATE = re.compile(r"[p-y]\s*[A-X]|[B-X]")  # These are Golly's states 2 and up.

_UNKNOWN, _SPACE, _DIGIT, _DEAD, _LIVE, _NEW_ROW = range(6)
_KINDS = np.full(256, _UNKNOWN, np.uint8)
for _kind, _symbols in enumerate([b" \t\n\f", b"0123456789", b"bB.", b"oOA", b"$"], _SPACE):
    _KINDS[list(_symbols)] = _kind


def _too_many_states(symbol: str) -> str:
    advice = "; if it stands for 'b' or 'o', write it in lower case" if symbol in ("B", "O") else ""
    return f"{symbol!r} shows that the file has more than two states, but Life has two{advice}"


class _Capitals:
    """'B' and 'O' are 'b' and 'o' in capitals, or else Golly's states 2 and 15."""

    def __init__(self, has_other_rule: bool) -> None:
        self._has_other_rule = has_other_rule
        self._first_lines: dict[str, int] = {}

    def note(self, text: str, line: int) -> None:
        for symbol in ".ABO":
            if symbol not in self._first_lines and (at := text.find(symbol)) >= 0:
                self._first_lines[symbol] = line + text.count("\n", 0, at)

    def check(self) -> None:
        """Call this at the end of the file, as the deciding symbol may come anywhere."""
        seen = self._first_lines
        are_states = self._has_other_rule or "A" in seen
        if "B" in seen and (are_states or "." in seen or "O" not in seen):
            raise BadLine(seen["B"], _too_many_states("B"))
        if "O" in seen and are_states:
            raise BadLine(seen["O"], _too_many_states("O"))


class _Decoder:
    def __init__(self, line: int, room: Shape) -> None:
        self.line, self._room = line, room
        self._row = self._column = 0
        self._digits = ""  # The start of a count whose symbol is in the next chunk.

    def decode(self, chunk: str) -> Runs:
        text = self._digits + chunk.replace("\N{NO-BREAK SPACE}", " ")
        codes = np.frombuffer(text.encode("ascii", "replace"), np.uint8)
        kinds = _KINDS[codes]

        def error(position: int, problem: str) -> BadLine:
            return BadLine(self.line + text.count("\n", 0, position), problem)

        if not kinds.all():
            at = int(kinds.argmin())
            if state := _HIGHER_STATE.match(text, at):
                raise error(at, _too_many_states("".join(state[0].split())))
            raise error(at, f"unexpected {text[at]!r}; RLE has counts, 'b', 'o', '$' and '!'")
        positions = np.flatnonzero(kinds != _SPACE)  # A wrapped line may split a count.
        codes, kinds = codes[positions], kinds[positions]
        symbols = np.flatnonzero(kinds != _DIGIT)
        digits = np.diff(symbols, prepend=-1, append=len(codes)) - 1
        if digits.max() > _MOST_DIGITS:
            first = np.append(0, symbols + 1)[np.argmax(digits > _MOST_DIGITS)]
            count = codes[first : first + _MOST_DIGITS].tobytes().decode()
            raise error(positions[first], f"the run length {count}... is absurd")
        counts = _counts(codes, symbols, digits[:-1])
        if not counts.all():
            raise error(positions[symbols[counts.argmin()]], "a run length is 0")

        runs, is_live = self._advance(kinds[symbols], counts)
        if (is_outside := (runs.rows >= self._room[0]) | (runs.stops > self._room[1])).any():
            run = is_outside.argmax()
            shape = int(runs.rows[run]) + 1, int(runs.stops[: run + 1].max())
            raise error(positions[symbols[is_live][run]], too_large(shape, self._room))
        self._digits = codes[len(codes) - digits[-1] :].tobytes().decode()
        self.line += text.count("\n")
        return runs

    def _advance(self, kinds: Block, counts: Integers) -> tuple[Runs, Block]:
        is_new_row, is_live = kinds == _NEW_ROW, kinds == _LIVE
        rows = self._row + np.cumsum(counts * is_new_row)
        passed = self._column + np.cumsum(counts)
        stops = passed - np.maximum.accumulate(passed * is_new_row)
        if len(counts):
            # Clamping prevents overflow, and a clamped position is still outside the grid.
            self._row, self._column = (min(int(at[-1]), 10**_MOST_DIGITS) for at in (rows, stops))
        live = np.flatnonzero(is_live)
        return Runs(rows[live], stops[live] - counts[live], stops[live]), is_live


def _counts(codes: Block, symbols: Integers, digits: Integers) -> Integers:
    """Returns the number before each symbol, or 1 where there is none."""
    counts: Integers = (digits == 0).astype(np.int64)
    for place in range(digits.max(initial=0)):
        longer = np.flatnonzero(digits > place)
        counts[longer] += (codes[symbols[longer] - 1 - place] - ord("0")).astype(int) * 10**place
    return counts


def decode(file: TextIO, line: int, room: Shape, has_other_rule: bool) -> Iterator[Runs]:
    """Yields batches of runs up to the '!'. `line` is the current line's number."""
    decoder, capitals, last_line = _Decoder(line, room), _Capitals(has_other_rule), line
    while chunk := file.read(CHUNK) + file.readline(CHUNK):  # Whole lines keep comments intact.
        cells, end, _ = _COMMENT.sub("", chunk).partition("!")
        if content := cells.rstrip():
            last_line = decoder.line + content.count("\n")
        capitals.note(cells, decoder.line)
        yield decoder.decode(cells)
        if end:
            capitals.check()
            return
    raise BadLine(last_line, "the file ends without '!', so it may be cut short")


def _spell(counts: Integers, symbols: Block) -> bytes:
    """Returns whole lines of items such as 'o' and '12b'."""
    digits = np.searchsorted(10 ** np.arange(_MOST_DIGITS), counts, "right") * (counts > 1)
    ends = np.cumsum(digits + 1)
    places = ends - 1 + (ends - digits - 1) // _LINE  # This leaves gaps for the newlines.
    text = np.full(places[-1] + 2, ord("\n"), np.uint8)
    text[places] = symbols
    for place in range(digits.max()):
        longer = np.flatnonzero(digits > place)
        text[places[longer] - 1 - place] = counts[longer] // 10**place % 10 + ord("0")
    return text.tobytes()


def encode(cells: Block) -> Iterator[bytes]:
    height, last_row = max(1, CHUNK // cells.shape[1]), 0
    for top in range(0, len(cells), height):
        rows, starts, stops = find_runs(cells[top : top + height], top)
        if len(rows) == 0:
            continue
        new_rows = np.diff(rows, prepend=last_row)
        gaps = starts - np.where(new_rows, 0, np.append(0, stops[:-1]))
        counts = np.column_stack([new_rows, gaps, stops - starts]).ravel()
        symbols = np.tile(np.frombuffer(b"$bo", np.uint8), len(rows))
        yield _spell(counts[counts > 0], symbols[counts > 0])
        last_row = rows[-1]
    yield b"!\n"
