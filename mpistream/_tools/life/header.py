"""What a pattern file says before its cells, in Golly's conventions."""

import re
from dataclasses import dataclass
from typing import TextIO

from mpistream._tools.life.cell_runs import CHUNK, BadLine, Shape
from mpistream._tools.life.rule import Rule, parse_rule

FORMAT = 1

_FLAGS = re.IGNORECASE | re.ASCII
_SIZE = re.compile(
    r"x\s*=\s*(\d{1,18})\s*[,;]?\s*y\s*=\s*(\d{1,18})\s*[,;]?\s*(?:rule\s*=\s*(.*?))?\s*[,;]?",
    _FLAGS,
)
_TORUS = re.compile(r"\s*T\s*0*([1-9]\d{0,8})\s*(?:,\s*0*([1-9]\d{0,8}))?\s*", _FLAGS)
# "#R" with two numbers is a position. A remark may follow the rule, in brackets.
_RULE_COMMENT = re.compile(r"(?:#r (?![-+\d ,]*$)|! ?rule ?[:=] ?)([^ (][^(]*)(?:\(.*)?", _FLAGS)
_FORMAT_COMMENT = re.compile(r"#C mpistream life, format (\d{1,9})", _FLAGS)
_OTHER_FORMAT = re.compile(r"#Life 1\.0[56]|\[M2\]|#MCell", _FLAGS)
_POSITION = re.compile(r"(-?\d{1,18}),(-?\d{1,18})", _FLAGS)


@dataclass
class Header:
    shape: Shape = (0, 0)
    rule: Rule | None = None
    has_other_rule: bool = False  # The file's rule is not life-like, and --rule overrides it.
    torus: Shape | None = None
    position: Shape | None = None  # The first cell's offset from the middle of the torus.
    generation: int = 0
    is_plaintext: bool = False
    size_line: int = 0
    cells_line: int = 0


def spell_header(torus: Shape, rule: Rule, generation: int) -> str:
    rows, columns = torus
    return (
        f"#CXRLE Pos={-(columns // 2)},{-(rows // 2)} Gen={generation}\n"
        f"#C mpistream life, format {FORMAT}\n"
        f"x = {columns}, y = {rows}, rule = {rule}:T{columns},{rows}\n"
    )


def read_header(file: TextIO, is_named_plaintext: bool, needs_rule: bool) -> Header:
    """Leaves the file at the first line of cells. An unknown rule is an error if it is needed."""
    header = Header(is_plaintext=is_named_plaintext)
    number = 0
    while True:
        start, text, number = file.tell(), file.readline(CHUNK), number + 1
        line = " ".join(text.split())
        try:
            if not text:
                raise ValueError("the file has no pattern")
            if other := _OTHER_FORMAT.match(line):
                raise ValueError(f"the {other[0]} format is not supported; save it as RLE")
            if line.startswith(("#", "!")):
                _read_comment(header, line, needs_rule)
            elif re.match(r"[xX] ?=", line):
                _read_size(header, line, needs_rule)
                header.is_plaintext, header.size_line = False, number
                header.cells_line = number + 1
                return header
            elif line:
                header.is_plaintext |= bool(re.fullmatch(r"[Oo]*[.*][.*Oo]*|O+", line))
                header.cells_line = number
                file.seek(start)
                return header
        except ValueError as error:
            raise BadLine(max(1, number - (not text)), str(error)) from None


def _read_comment(header: Header, line: str, needs_rule: bool) -> None:
    if rule := _RULE_COMMENT.fullmatch(line):
        _read_rule(header, rule[1].rstrip(" ."), needs_rule)
    elif (version := _FORMAT_COMMENT.match(line)) and int(version[1]) > FORMAT:
        raise ValueError(f"format {version[1]} is from a newer mpistream; this one reads {FORMAT}")
    elif line.upper().startswith("#CXRLE"):
        fields = dict(re.findall(r"\b(\w+) ?= ?(\S*)", line.lower().replace(", ", ",")))
        if position := _POSITION.fullmatch(fields.get("pos", "")):
            header.position = int(position[2]), int(position[1])
        if not re.fullmatch(r"[0-9]{1,30}", generation := fields.get("gen", "0")):
            raise ValueError(f"the generation {generation[:40]!r} is not a whole number")
        header.generation = int(generation)


def _read_size(header: Header, line: str, needs_rule: bool) -> None:
    size = _SIZE.fullmatch(line)
    if size is None:
        raise ValueError("the header should read like 'x = 3, y = 3, rule = B3/S23'")
    header.shape = int(size[2]), int(size[1])
    if size[3]:
        _read_rule(header, size[3], needs_rule)


def _read_rule(header: Header, text: str, needs_rule: bool) -> None:
    rule, _, topology = text.partition(":")
    try:
        header.rule = parse_rule(rule)
    except ValueError:
        if needs_rule:
            raise
        header.has_other_rule = True
    if torus := _TORUS.fullmatch(topology):
        header.torus = int(torus[2] or torus[1]), int(torus[1])
    elif topology and needs_rule:
        raise ValueError(
            f"the grid ':{topology[:40]}' is not a plain torus such as ':T64,48'; "
            f"pass --rule {header.rule} to play on one anyway"
        )
