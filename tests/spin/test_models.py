"""Spin searches every state of each model, and finds what each mutation breaks."""

import re
import subprocess
from pathlib import Path

import pytest

DEADLOCK = "invalid end state"
STUCK = "assertion violated.*streams_ended"
EARLY_TARGET = r"assertion violated.*is_lent\[1\]"
STALE = r"assertion violated.*target.*==start"
FULL_SLOT = r"assertion violated \(slot"

MUTATIONS = {
    "shm": {
        "no clear-to-send": ("; lane[SEND].gate = STARTED", "", EARLY_TARGET),
        "no handshake when staged": ("; lane[SEND].close = STARTED", "", FULL_SLOT),
        "a ring's lag too long": ("lag = RING", "lag = RING + 1", FULL_SLOT),
        "a pulled send ends early": ("lane[SEND].close = DRAINED;", "", r"is_lent\[0\]"),
        "a lost flag": ("RING; lane[RECEIVE].signal = DRAINED", "RING", DEADLOCK),
    },
    "nic": {
        "no clear-to-send": (
            "#define has_handshake (mode == STANDARD)",
            "#define has_handshake false",
            r"assertion violated \(target.*==0",
        ),
        "one buffer for two": ("(start - 1) % 2 :", "0 :", r"assertion violated \(target.*==0"),
        "the fetch overtakes": ("c, is_over)", "c, is_released)", STALE),
        "the write's count suffices": (
            "receive_rings + writes + 1)",
            "receive_rings + writes)",
            STALE,
        ),
        "the fetch suffices": ("raises_own_flag (writes > 0)", "raises_own_flag false", STALE),
        "one bank for two": ("writes > 0 -> 2 : 1)", "writes > 0 -> 1 : 1)", STALE),
        "a pipe has no gate": ("!is_pipe || sender[rank].flag + 1 >= start", "skip", "violated"),
        "a lost completion": ("sender[c].flag = old", "sender[c].flag = old - 1", STUCK),
        "no budget": ("<= spare;", ">= 0;", "assertion violated.*occupied"),
        "no reservation": ("|| open == 0 ", "", STUCK),
    },
}


def search(model, folder):
    (folder / "model.pml").write_text(model)
    checks_its_own_end = "timeout" in model
    for command in (
        "spin -a model.pml",
        "cc -w -O1 -DSAFETY -DNOFAIR -o pan pan.c",
        "./pan -m2000 -w22" + " -E" * checks_its_own_end,
    ):
        result = subprocess.run(
            command.split(), cwd=folder, capture_output=True, text=True, timeout=300, check=False
        )
        assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def source_of(name):
    return (Path(__file__).parent / f"{name}.pml").read_text()


@pytest.mark.parametrize("name", MUTATIONS)
def test_the_protocol_is_sound(name, tmp_path):
    report = search(source_of(name), tmp_path)
    assert "errors: 0" in report, report
    assert "Full statespace search" in report
    assert re.search(r"assertion violations\s+\+", report)
    assert re.search(r"invalid end states\s+\+", report) or "streams_ended" in source_of(name)
    assert not re.search("Search not completed|too small|out of memory", report), report
    assert set(re.findall(r"\((\d+) of \d+ states\)", report)) == {"0"}, report  # none unreached


@pytest.mark.parametrize(
    ("name", "mutation"),
    [
        pytest.param(name, mutation, marks=[pytest.mark.thorough] if index else [])
        for name in MUTATIONS
        for index, mutation in enumerate(MUTATIONS[name])
    ],
)
def test_a_mutation_is_caught(name, mutation, tmp_path):
    old, new, failure = MUTATIONS[name][mutation]
    model = source_of(name)
    assert model.count(old) == 1
    report = search(model.replace(old, new), tmp_path)
    assert re.search(f"^pan:1: .*{failure}", report, re.MULTILINE), report
