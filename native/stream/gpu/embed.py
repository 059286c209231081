"""Writes source files as a C++ table of strings: embed.py OUTPUT SOURCE..."""

import sys
from pathlib import Path

output, *sources = map(Path, sys.argv[1:])
output.write_text("".join(f'{{"{s.name}", R"source({s.read_text()})source"}},\n' for s in sources))
