"""The reader of Life patterns."""

import itertools
import textwrap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import mpistream as ms
from mpistream._tools.life.pattern import read_pattern

ROOM = (30, 30)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("rle") / "pattern.rle"


def read(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    pattern = read_pattern(path, ROOM)
    cells = np.zeros(pattern.shape, bool)
    for runs in pattern.runs():
        for row, start, stop in zip(*runs, strict=True):
            assert stop <= cells.shape[1]
            cells[row, start:stop] = True
    return cells


@given(
    arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=30)),
    st.integers(1, 70),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "latin-1"]),
)
def test_a_written_pattern_is_read_back(path, cells, width, newline, encoding):
    symbols = "$".join("".join("bo"[cell] for cell in row).rstrip("b") for row in cells.tolist())
    runs = ((len(list(run)), symbol) for symbol, run in itertools.groupby(symbols))
    body = "".join(f"{count if count > 1 else ''}{symbol}" for count, symbol in runs)
    header = f"x = {cells.shape[1]}, y = {cells.shape[0]}, rule = B3/S23"
    lines = ["#C café", header, *textwrap.wrap(body + "!", width), "anything may follow"]
    assert np.array_equal(read(path, newline.join(lines), encoding), cells)


@given(st.text("bo$!0129 \n#xy=,é²"))
def test_any_text_gives_a_pattern_that_fits_or_names_the_line(path, text):
    try:
        is_sound = max(read(path, text).shape) <= max(ROOM)
    except ms.UsageError as error:
        is_sound = f"{path}, line" in str(error)
    assert is_sound


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "no pattern"),
        ("x = 3, y = 3\nb2o$2o", "line 2.*cut short"),
        ("x = three\no!", "line 1.*header"),
        ("x = 1, y = 1, rule = B3/S23/4\no!", "line 1.*B3/S23/4"),
        ("x = 31, y = 2\no!", "2x31"),
        ("31$o!", "32x1"),
        ("#C\n\noz!", "line 3.*'z'"),
        ("9" * 50 + "o!", "run length"),
    ],
)
def test_a_bad_file_is_explained(path, text, problem):
    with pytest.raises(ms.UsageError, match=problem):
        read(path, text)
