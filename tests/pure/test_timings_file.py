"""The CSV file of timings, as spreadsheets save it."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mpistream as ms
from mpistream._tools.files import save_csv
from mpistream._tools.tuning import spreadsheet
from mpistream._tools.tuning.timings import Timing, csv_rows, read_timings, tabulate
from mpistream._tuning.model import Point, Subject

HEADER = "collective,ranks,nodes,bytes,algorithm,seconds\n"
CLEAN = HEADER + "allreduce,1024,128,1048576,ring,0.00125\nreduce_scatter,8,1,8,mpi,2.375\n"
EXPECTED = [
    Timing(Subject("host", "allreduce"), Point(1024, 128, 1 << 20), "ring", 0.00125),
    Timing(Subject("host", "reduce_scatter"), Point(8, 1, 8), "mpi", 2.375),
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",").replace("1048576", "1.048.576")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("timings") / "t.csv"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_timings(path, "host")

    return read


SAVED = {
    "bom-crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16-tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16-unmarked": CLEAN.encode("utf-16-be"),
    "windows-1252": ("Zeiten für Läufe\n" + GERMAN.replace(".", "\xa0")).encode("cp1252"),
    "utf-16-unmarked-title": ("測定\n" + CLEAN).encode("utf-16-le"),
    "utf-32": CLEAN.encode("utf-32"),
    "utf-32-cut": (CLEAN + "# note").encode("utf-32")[:-1],
    "utf-16-cut": (CLEAN + "# note").encode("utf-16")[:-1],
    "stray-byte": CLEAN.encode() + b"# \x81",
    "shift-jis-comment": ("# 実行時間の測定\n" + CLEAN).encode("shift_jis"),
    "padded": CLEAN.replace("1048576", "1\xa0048\xa0576").encode("cp1252") + b"\x1a" + bytes(99),
    "coloured-title": ("\x1b[1mRun\x1b[0m\n" + GERMAN.replace(".", "\xa0")).encode("cp1252"),
    **{
        f"late-{encoding}": (
            "#" * 300_000 + "\n" + CLEAN.replace("1048576", "1\xa0048\xa0576")
        ).encode(encoding)
        for encoding in ("utf-8", "cp1252")
    },
    "german": "sep=;\n" + GERMAN.replace("1024", "1.024"),
    "quoted-commas": CLEAN.replace("1024", '"1,024"').replace("1048576", '"1,048,576.00"'),
    "decimal-commas": CLEAN.replace("0.00125", '"0,00125"').replace("2.375", '"2,375"'),
    "swiss": CLEAN.replace("1048576", "1'048'576"),
    "scientific": CLEAN.replace("1048576", "1.05E+06").replace("0.00125", "1.25E-03"),
    "three-decimals": CLEAN.replace(",8,1,8,", ",8.000,1.000,8.000,"),
    "as-text": CLEAN.replace("1024", '="1024"').replace("128", "'128"),
    "spellings": CLEAN.upper().replace("ALLREDUCE", "All-Reduce").replace("E_S", "e S"),
    "spaces": CLEAN.replace(",", " , ").replace(" ring ", ' "ring"'),
    "title-and-blanks": '"Run 4, Monday"\n\n' + CLEAN.replace("\n", '\n,,,,,\n# 5" rack\n\n'),
    "joined": CLEAN.replace("\nreduce", "\n\ufeff" + HEADER + "reduce"),
    "reordered": "note,seconds,algorithm,bytes,nodes,ranks,collective,\n"
    '"two\nlines",0.00125,ring,1048576,128,1024,allreduce,\n,2.375,mpi,8,1,8,reduce_scatter',
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_saved_file_reads_like_a_clean_one(read, content):
    assert read(content) == EXPECTED


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("alltoall,8,1,8,ring,1", "line 3, column collective: 'alltoall' is not one of allreduce"),
        ("bcast,8,1,8,gloo,1", "line 3, column algorithm: 'gloo' is not one of ring"),
        ("bcast,8.5,1,8,ring,1", "line 3, column ranks: '8.5' is not a whole number"),
        ("bcast,0,1,8,ring,1", "line 3, column ranks: '0' is not from 1"),
        ("bcast,2,8,8,ring,1", "line 3, column nodes: 2 ranks cannot fill 8 nodes"),
        ("bcast,8,1,,ring,1", "line 3, column bytes: it is empty"),
        ("bcast,8,1,1e999,ring,1", "line 3, column bytes: '1e999' is not from 0"),
        ("bcast,8,1,2.000,ring,1", "line 3, column bytes: '2.000' could be 2 or 2000"),
        ("bcast,8,1,8,ring,0.00", "line 3, column seconds: .* show more decimals"),
        ("bcast,8,1,8,ring,-1", "line 3, column seconds: '-1' is not a time"),
        ("bcast,8,1,8,ring,#DIV/0!", "line 3, column seconds: '#DIV/0!' is not a number"),
        ("bcast,8,1,8,ring,1,5", "line 3: it has more cells than the header"),
        ('bcast,8,1,8,ring,"1\nbcast,8,1,8,mpi,1', "line 3: a quote is never closed"),
    ],
)
def test_a_bad_cell_names_its_place(read, row, message):
    with pytest.raises(ms.UsageError, match=message):
        read(f"{HEADER}\n{row}\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no column called collective, ranks"),
        (CLEAN.replace("nodes", "hosts"), "no column called nodes;"),
        (CLEAN.replace("seconds", "seconds,Seconds"), "two columns called seconds"),
        (b"PK\x03\x04", "save the sheet as CSV"),
        (b"\n" * (spreadsheet.LARGEST_FILE + 1), "limit of 16 MiB"),
    ],
    ids=["empty", "missing", "twice", "workbook", "large"],
)
def test_a_bad_file_names_its_cause(read, content, message):
    with pytest.raises(ms.UsageError, match=message):
        read(content)


@pytest.mark.parametrize("size", ["2\u00b2\u2070", "10\u00b3", "1024\u00b9"])
def test_a_raised_digit_is_not_taken_for_a_plain_one(read, size):
    with pytest.raises(ms.UsageError, match=r"line 2, column bytes: .*\^.* is not a number"):
        read(f"{HEADER}bcast,2,1,{size},ring,1\n")


def test_only_a_rounded_power_of_two_is_restored(read):
    rows = [f"bcast,2,1,{size},ring,1\n" for size in ("1.07E+09", "1.00E+06", "1E+06", "1050000")]
    sizes = [timing.point.bytes for timing in read(HEADER + "".join(rows))]
    assert sizes == [1 << 30, 10**6, 10**6, 1050000]


def test_repeats_take_their_median_and_blanks_are_not_compared(read):
    cells = [
        "8,ring,1",
        "8,ring,90",
        "8,ring,3",
        "8,mpi,2",
        "8,recursive,",
        "9,ring,1",
        "9,mpi,N/A",
    ]
    timings = read(HEADER + "".join(f"broadcast,2,1,{rest}\n" for rest in cells))
    assert sum(math.isnan(timing.seconds) for timing in timings) == 2
    assert tabulate(timings) == {("host", "bcast"): {(2, 1, 8): {"ring": 3, "mpi": 2}}}


@given(st.integers(0, 1 << 50), st.floats(1e-9, 1e4))
def test_what_is_saved_is_read_back(tmp_path_factory, size, seconds):
    timings = [*EXPECTED, Timing(Subject("gpu", "bcast"), Point(3, 2, size), "recursive", seconds)]
    path = tmp_path_factory.getbasetemp() / "saved.csv"
    save_csv(path, csv_rows(timings))
    assert read_timings(path, "host") == timings


@given(st.text("0123456789.,eE+-'\" ;\n\0x", max_size=12))
def test_any_cell_is_read_or_refused(read, cell):
    try:
        timings = read(f"{HEADER}bcast,2,1,{cell},ring,{cell}")
    except ms.UsageError:
        return
    assert all(timing.point.bytes >= 0 and not timing.seconds <= 0 for timing in timings)
