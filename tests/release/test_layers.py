"""Imports and includes run only down the layers of docs/architecture.md, and never in a cycle.

An import counts even inside a function, or under TYPE_CHECKING.
"""

import ast
import re
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter

import pytest
from harness.launch import ROOT

# From the top. A file belongs to the layer with the longest pattern that it matches.
PYTHON = [
    ["_tools/*", "__main__.py"],
    ["torch/*"],
    ["__init__.py", "device.py"],
    ["_api/*"],
    ["_requests/*", "fast.py"],
    ["_queues/*"],
    ["_arrays/*"],
    ["_runtime/*"],
    ["_tuning/*", "compression.py", "schedules.py"],
    ["patterns/*"],
    ["_base/*", "_version.py"],
]
NATIVE = [
    ["bindings/c/advance/*"],
    ["bindings/*", "native/bench/*"],
    ["native/counts/*"],
    ["native/patterns/*"],
    ["native/runtime/*"],
    ["native/core/*"],
    ["native/stream/*"],
    ["native/transport/*", "native/trace/*"],
    ["native/gpu/*"],
    ["native/base/*"],
    ["native/include/*"],
]
PACKAGE = ROOT / "mpistream"


def depth(layers, name):
    matches = [
        (len(pattern), index)
        for index, patterns in enumerate(layers)
        for pattern in patterns
        if fnmatchcase(name, pattern)
    ]
    assert matches, f"{name} is in no layer"
    return max(matches)[1]


def climbs(layers, edges):
    assert len(edges) > 300
    return [
        f"{user} -> {used}" for user, used in edges if depth(layers, used) < depth(layers, user)
    ]


def file_of(module):
    """None for another package, a compiled module, or a name inside a module."""
    stem = ROOT / module.replace(".", "/")
    files = (stem.with_suffix(".py"), stem / "__init__.py")
    return next((file for file in files if PACKAGE in file.parents and file.exists()), None)


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (file_of(alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            for alias in node.names:
                is_compiled = alias.name in ("_dlpack", "_fastpath", "_native")
                module = file_of(f"{node.module}.{alias.name}")
                yield None if is_compiled else module or file_of(node.module)


def python_edges():
    return {
        (str(file.relative_to(PACKAGE)), str(used.relative_to(PACKAGE)))
        for file in PACKAGE.rglob("*.py")
        for used in filter(None, imported_by(file))
    }


def native_edges():
    files = [
        str(file.relative_to(ROOT))
        for folder in ("native", "bindings")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".c", ".h", ".cpp", ".hpp", ".cu", ".cuh")
    ]
    edges = set()
    for file in files:
        for name in re.findall(r'^#include "(.*)"', (ROOT / file).read_text(), re.MULTILINE):
            assert ".." not in name, f"{file} includes {name}"
            beside = f"{file.rpartition('/')[0]}/{name}"
            found = [beside] if beside in files else [f for f in files if f.endswith(f"/{name}")]
            edges |= {(file, used) for used in found}
    return edges


@pytest.mark.parametrize(
    ("layers", "find_edges", "upward"),
    [
        (PYTHON, python_edges, ("patterns/cost.py", "_api/comm.py")),
        (NATIVE, native_edges, ("native/transport/shm/transport.cpp", "native/stream/stream.hpp")),
    ],
    ids=["python", "native"],
)
def test_no_layer_uses_one_above_it(layers, find_edges, upward):
    edges = find_edges()
    assert climbs(layers, edges) == []
    assert climbs(layers, edges | {upward}) == [" -> ".join(upward)]


def check_for_cycles(edges):
    sorter = TopologicalSorter()
    for user, used in edges:
        sorter.add(user, used)
    sorter.prepare()


def between_siblings(user, used):
    """The edge between the two files or folders at which their paths part."""
    user, used = user.split("/"), used.split("/")
    depth = next(at for at, (a, b) in enumerate(zip(user, used, strict=False)) if a != b) + 1
    return "/".join(user[:depth]), "/".join(used[:depth])


def test_no_modules_or_packages_import_each_other():
    edges = python_edges()
    check_for_cycles(edges)
    check_for_cycles(between_siblings(*edge) for edge in edges)
    with pytest.raises(CycleError):
        check_for_cycles(edges | {("_api/request.py", "_api/comm.py")})
