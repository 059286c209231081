"""Rules, plaintext patterns, saved games, and files that span many chunks."""

import bz2
import gzip
import lzma

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import mpistream as ms
from mpistream._tools import files
from mpistream._tools.life import pattern as pattern_files
from mpistream._tools.life.cell_runs import CHUNK, paint
from mpistream._tools.life.pattern import read_pattern, write_pattern
from mpistream._tools.life.rule import CONWAY, parse_rule

GLIDER = [[0, 1, 0], [0, 0, 1], [1, 1, 1]]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("life") / "pattern"


def read(path, text, *options):
    path.write_text(text)
    return read_pattern(path, *options)


def cells_of(pattern):
    cells = np.zeros(pattern.shape, np.uint8)
    for runs in pattern.runs():
        paint(cells, runs, 0, 0)
    return cells


def save(path, cells, rule=CONWAY, generation=0):
    with path.open("wb") as file:
        write_pattern(file, cells, rule, generation)


@pytest.mark.parametrize(
    "text", ["B36/S23", "b63s32", "S23/B36", "23/36", " B36 / S23", "HighLife"]
)
def test_spellings_of_a_rule(text):
    assert str(parse_rule(text)) == "B36/S23"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "text",
    [
        "!Name: café\r\n!\r\n.O\r\n..O\r\nOOO\r\n\r\n",
        "\n.*. \n! between\n..*\n***",
        "#N café\rX=3,Y=3,RULE=23/3\r#C after\rBO$2\rBO$ 1o2O! 7 z",
        "x = 1, y = 1\nbo$2bo$3o!",
    ],
)
def test_a_glider_as_people_save_it(path, text, encoding):
    path.write_bytes(text.encode(encoding))
    pattern = read_pattern(path, (9, 8))
    assert (cells_of(pattern).tolist(), pattern.corner, pattern.rule) == (GLIDER, (3, 2), CONWAY)


@pytest.mark.parametrize(
    "content",
    [
        b"o!",
        "O".encode("utf-16-le"),
        "#一\no!".encode("utf-16-le"),
        "#C 実行時間の測定\no!".encode("shift_jis"),
        b"\xef\xbb\xbf#C \xff\n\xc2\xa0o!",
        "o! note".encode("utf-32")[:-1],
    ],
)
def test_a_short_file_or_a_stray_byte_does_not_hide_the_encoding(path, content):
    path.write_bytes(content)
    assert cells_of(read_pattern(path)).tolist() == [[1]]


def test_a_blank_line_is_a_dead_row(path):
    assert cells_of(read(path, "O\n\n.O\n")).tolist() == [[1, 0], [0, 0], [0, 1]]


def test_a_file_from_golly_keeps_its_place_only_on_its_own_torus(path):
    text = "#CXRLE Pos=-10,2 Gen=7\nx = 3, y = 3, rule = B36/S23:T21,10\nbo$2bo$3o!"
    own, other = read(path, text), read(path, text, (9, 9), CONWAY)
    assert (own.torus, own.corner, str(own.rule), own.generation) == (
        (10, 21),
        (7, 0),
        "B36/S23",
        7,
    )
    assert (other.torus, other.corner, other.rule) == ((9, 9), (3, 3), CONWAY)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=120)), st.integers(0, 10**20))
def test_a_saved_game_is_read_back(path, cells, generation):
    save(path, cells, parse_rule("B2/S"), generation)
    pattern = read_pattern(path)
    assert (pattern.torus, pattern.corner, pattern.generation) == (cells.shape, (0, 0), generation)
    assert str(pattern.rule) == "B2/S"
    assert np.array_equal(cells_of(pattern), cells)
    assert max(map(len, path.read_text().splitlines())) <= 70


def test_files_of_many_chunks(path):
    cells = np.random.default_rng(0).random((1100, 1000)) < 0.5
    cells[200:800] = False
    save(path, cells)
    assert np.array_equal(cells_of(read_pattern(path)), cells)
    lines = path.read_text().splitlines()
    with pytest.raises(ms.UsageError, match=f"line {len(lines)}: unexpected"):
        read(path, "\n".join([*lines[:-1], "?!"]))
    rows = ("".join(row) for row in np.where(cells, "O", "."))
    assert np.array_equal(cells_of(read(path, "\n".join(rows), cells.shape)), cells)


def test_a_count_may_straddle_chunks(path):
    text = "x = 0, y = 0\n" + " " * (2 * CHUNK - 1) + "12o!"
    assert read(path, text).shape == (1, 12)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("!\n.O\n.Q\n", "line 3.*'Q'"),
        ("!\n" + "O" * 31, "line 2.*1x31"),
        ("!Rule: Maze\nO", "line 1.*'Maze' is not a life-like rule"),
        ("!Rule: B9/S\nO", "line 1.*B9/S"),
        ("x = 1, y = 1, rule = B3/S23:K9*,9\no!", "line 1.*plain torus"),
        ("x = 1, y = 1\n\n999999999999o!", "line 3.*1x999999999999"),
        ("x = 1, y = 1\n0o!", "line 2.*is 0"),
        ("#CXRLE Gen=-1\no!", "line 1.*generation"),
        ("#C\n#C mpistream life, format 2\no!", "line 2.*newer"),
        ("#Life 1.06\n0 0", "line 1.*save it as RLE"),
    ],
)
def test_a_bad_file_is_explained(path, text, problem):
    with pytest.raises(ms.UsageError, match=problem):
        read(path, text, (30, 30))


@pytest.mark.parametrize("rule", ["", ", rule = B3/S23", ", rule = LifeHistory"])
@pytest.mark.parametrize(
    "cells",
    ["ABO!", "AB!", ".B$2B!", "3B!", "oBo!", ".BO!", "2A$O!", "A.C!", "2o$X!", "p\nA!", "2yO!"],
)
def test_a_file_with_more_than_two_states_says_so(path, cells, rule):
    with pytest.raises(ms.UsageError, match=r"line 2: .*more than two states"):
        read(path, f"x = 3, y = 3{rule}\n{cells}", None, CONWAY)


def test_the_symbol_that_shows_a_third_state_may_come_chunks_later(path):
    with pytest.raises(ms.UsageError, match=r"line 2: 'B'.*more than two states"):
        read(path, "x = 3, y = 3\nBO" + "\n" * (3 * CHUNK) + "A!")


@pytest.mark.parametrize(
    "rule", ["/2/3", "345/2/4", "B2/S/C3", "g4b2s345", "LifeHistory", "WireWorld", "R2,C3,M0,S2..3"]
)
def test_a_rule_with_more_than_two_states_says_so(path, rule):
    with pytest.raises(ms.UsageError, match=r"line 1: .*more than two states"):
        read(path, f"x = 3, y = 3, rule = {rule}\n.A$2.A$3A!")
    assert cells_of(read_pattern(path, None, CONWAY)).tolist() == GLIDER
    with pytest.raises(ms.UsageError, match=r"line 2: .*more than two states"):
        read(path, f"x = 3, y = 3, rule = {rule}\nBO!", None, CONWAY)


@pytest.mark.parametrize("cells", ["BO$2BO$3O!", "bO$2bO$3O!", ".O$2.O$3O!", ".A$2bo$3A! B #B"])
def test_capitals_may_stand_for_two_states(path, cells):
    assert cells_of(read(path, f"#C A Block\nx = 3, y = 3\n{cells}")).tolist() == GLIDER


@pytest.mark.parametrize(
    ("comment", "rule"),
    [
        ("!Rule: HighLife", "B36/S23"),
        ("! rule = B36S23", "B36/S23"),
        ("!Rule: B36 / S23 (HighLife)", "B36/S23"),
        ("#r b36s23", "B36/S23"),
        ("!Rule: Conway's Life.", "B3/S23"),
        ("#R -22 -57", "B3/S23"),
        ("!Rules of thumb: none", "B3/S23"),
    ],
)
def test_a_comment_may_spell_the_rule_in_any_way(path, comment, rule):
    assert str(read(path, f"{comment}\nOO\n").rule) == rule


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("glider.rle.gz", "#N Glider\r\nx = 3, y = 3\r\nbo$2bo$3o!"),
        ("glider.rle", "#C No header\nbo$2bo$3o!"),
        ("GLIDER.CELLS.GZ", "!Name: Glider\n O\n  O\nooo"),
        ("glider.cells.gz", " o\n  o\nooo"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_gzipped_pattern_is_read(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(gzip.compress(text.encode(encoding)))
    assert cells_of(read_pattern(tmp_path / name)).tolist() == GLIDER


PACKED = gzip.compress(b"x = 3, y = 3\nbo$2bo$3o!" + b" " * 4 * CHUNK, mtime=0)
BADLY_PACKED = {
    "cut": (PACKED[:-10], "is damaged"),
    "checksum": (PACKED[:-8] + bytes(4) + PACKED[-4:], "is damaged.*CRC"),
    "garbage": (PACKED[:10] + b"\xff" * 50, "is damaged"),
    "twice": (gzip.compress(PACKED), "unpack it first"),
    "bzip2": (bz2.compress(b"o!"), "unpack it first"),
    "xz": (lzma.compress(b"o!"), "unpack it first"),
    "huge": (PACKED * 8000, "more than the limit of 256 MiB; gunzip it"),
}


@pytest.mark.parametrize("name", BADLY_PACKED)
def test_a_badly_packed_file_is_explained(path, name):
    content, problem = BADLY_PACKED[name]
    path.write_bytes(content)
    with pytest.raises(ms.UsageError, match=problem):
        read_pattern(path)


def test_a_file_beyond_the_limit_is_not_read(path, monkeypatch):
    monkeypatch.setattr(pattern_files, "LARGEST_FILE", 1)
    with pytest.raises(ms.UsageError, match="limit"):
        read(path, "o!")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def run_out_of_space():
        with files.replacing(path) as file:
            file.write(b"new")
            raise OSError(28, "No space left")

    path = tmp_path / "game.rle"
    path.write_text("old")
    with pytest.raises(ms.UsageError, match="No space left"):
        run_out_of_space()
    assert {file: file.read_text() for file in tmp_path.iterdir()} == {path: "old"}
