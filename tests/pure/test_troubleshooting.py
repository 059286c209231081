"""The troubleshooting page quotes only messages that exist."""

import re

from harness.launch import ROOT


def test_each_quoted_message_is_in_the_source():
    files = [*(ROOT / "mpistream").rglob("*.py"), *(ROOT / "native").rglob("*.?pp")]
    # A long message is written as adjacent literals.
    source = re.sub(r'"\s+f?"', "", "".join(file.read_text() for file in files))
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    quotes = [quote for row in rows for quote in re.findall("`(.*?)`", row)]
    assert len(quotes) > 30
    assert [quote for quote in quotes if quote not in source] == []
