"""Damaged pattern files. FUZZ_SEED and FUZZ_COUNT choose the run."""

import gzip
import os
import random
import re
import signal
import tracemalloc

import numpy as np
import pytest

import mpistream as ms
from mpistream._tools.life import rle
from mpistream._tools.life.cell_runs import CHUNK
from mpistream._tools.life.pattern import read_pattern

SEED, COUNT = int(os.environ.get("FUZZ_SEED", 1)), int(os.environ.get("FUZZ_COUNT", 200))

SAMPLES = [
    "#N Glider\n#C A comment\nx = 3, y = 3, rule = B3/S23\nbob$2bo$3o!\n",
    "#CXRLE Pos=-4,-3 Gen=12\n#C mpistream life, format 1\nx = 8, y = 6, rule = B36/S23:T8,6\n"
    "2b3o$o6bo2$\n8o$bo!\n",
    "#r 23/3\n24bo$22bobo$12b2o6b2o12b2o$\n11bo3bo4b2o12b2o!",
    "!Name: Glider\n!rule: B3/S23\n.O.\n..O\n\nOOO\n",
    "..**\n  *.*\n*\n",
]
WORDS = [
    *"bo$!#.OABp*=,:/-xyT019 \t\n\r\f\0\x1c\x85\xa0\u2028\ufeffé²٣",
    *("9" * digits for digits in (3, 9, 12, 13, 18, 19, 30, 5000)),
    *("x = 1, y = 1", "rule = ", ":T0,0", ":T999999999", "Pos=", "Gen=", "#CXRLE ", "#Life 1.06"),
]
ENCODINGS = ["utf-8"] * 6 + ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"]


def damaged(dice):
    text = dice.choice(SAMPLES)
    for _ in range(dice.randrange(4)):
        at = dice.randrange(len(text) + 1)
        word = dice.choice([dice.choice(WORDS), dice.choice(WORDS), "", text[at // 2 : at]])
        text = text[:at] + word * dice.choice([1, 1, 1, 2, 40]) + text[at + dice.randrange(3) :]
    data = bytearray(text.encode(dice.choice(ENCODINGS)))
    if dice.random() < 0.2:
        data = bytearray(gzip.compress(data, mtime=0))
    if dice.random() < 0.2:
        data[dice.randrange(len(data))] = dice.randrange(256)
    return data[: dice.randrange(len(data))] if dice.random() < 0.1 else data


def is_read(path, size):
    """Either it is refused with one short line, or its cells are in order and on the torus."""
    try:
        pattern = read_pattern(path, size)
    except ms.UsageError as error:
        message = str(error)
    else:
        for corner, length, room in zip(pattern.corner, pattern.shape, pattern.torus, strict=True):
            assert 0 <= corner <= room - length
        height, width = pattern.shape
        rows, starts, stops = map(np.concatenate, zip(*pattern.runs(), [[], [], []], strict=True))
        assert np.all((rows >= 0) & (rows < height) & (starts >= 0) & (starts < stops))
        assert np.all(stops <= width)
        assert np.all((rows[1:] > rows[:-1]) | (rows[1:] == rows[:-1]) & (starts[1:] >= stops[:-1]))
        return True
    assert re.fullmatch(
        rf"{re.escape(str(path))}(, line [1-9]\d*:| is (compressed|damaged);) .{{,300}}", message
    )
    return False


def test_a_damaged_file_is_read_or_refused_clearly(tmp_path, monkeypatch):
    outcomes = set()
    for seed in range(SEED, SEED + COUNT):
        dice = random.Random(seed)
        monkeypatch.setattr(rle, "CHUNK", dice.choice([CHUNK, 5]))  # 5 puts seams everywhere
        path = tmp_path / dice.choice(["pattern.rle", "pattern.cells"])
        path.write_bytes(damaged(dice))
        try:
            outcomes.add(is_read(path, dice.choice([None, (4, 4), (64, 64)])))
        except Exception as error:
            error.add_note(f"FUZZ_SEED={seed} FUZZ_COUNT=1")
            raise
    assert COUNT < 100 or outcomes == {True, False}


@pytest.fixture
def limits():
    """Stops a reader that runs away, by its own processor time and not by the clock."""
    previous = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("the reader ran away"))
    signal.setitimer(signal.ITIMER_VIRTUAL, 10)
    tracemalloc.start()
    yield
    tracemalloc.stop()
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize(
    "head", ["", "#CXRLE ", "#r ", "x = ", "x = 1, y = 1, rule = 3/3:T", "O\n"]
)
def test_a_long_line_is_cheap(tmp_path, limits, head):
    path = tmp_path / "pattern"
    for filler in "a0O/ ":
        path.write_text(head + filler * (CHUNK - 100) + "?\no!")
        is_read(path, None)
    assert tracemalloc.get_traced_memory()[1] < 64 << 20


def test_blank_lines_before_a_wide_row_are_cheap(tmp_path, limits):
    path = tmp_path / "pattern.cells"
    path.write_text("O" + "\n" * 4000 + "." * 50_000 + "O\n")
    assert is_read(path, (5000, 60_000))
    assert tracemalloc.get_traced_memory()[1] < 64 << 20
