"""Prints every name that users may rely on, a line each."""

import argparse
import contextlib
import importlib
import inspect
import re
import tomllib

import mpistream as ms
from harness.commands import PARSERS
from harness.launch import ROOT

HEADERS = [
    ROOT / "bindings/c/include/mpistream/mpi_queue.h",
    ROOT / "bindings/c/advance/stream-triggering.h",
]
# Users get these from calls or as bases, so their constructors are private.
_MADE_BY_US = (
    "AlltoallvRequest",
    "Compressor",
    "Event",
    "Graph",
    "Matching",
    "Plan",
    "Request",
    "Span",
    "Stats",
)
_OPERATORS = ("__enter__", "__eq__", "__exit__", "__getitem__", "__len__", "__sub__")


def _signature(function):
    empty = inspect.Parameter.empty
    parameters = inspect.signature(function).parameters.values()
    kept = [one.replace(annotation=empty) for one in parameters if one.name != "self"]
    return re.sub(r"<class '(\w+)'>", r"\1", str(inspect.Signature(kept)))


def _attributes(kind):
    """Its own and those of its private bases, with the ones that only an instance has."""
    names = set()
    for base in kind.__mro__:
        if base.__module__.startswith("mpistream"):
            names |= {*vars(base), *inspect.get_annotations(base)}
            for method in filter(inspect.isfunction, vars(base).values()):
                with contextlib.suppress(OSError):  # one that `dataclass` wrote
                    names |= set(re.findall(r"\bself\.(\w+)", inspect.getsource(method)))
    return sorted(name for name in names if not name.startswith("_") or name in _OPERATORS)


def _class(name, kind):
    if issubclass(kind, Exception):
        yield f"{name}: {', '.join(base.__name__ for base in kind.__bases__)}"
        return
    yield name + ("" if kind.__name__ in _MADE_BY_US else _signature(kind))
    if kind.__base__.__name__ in _MADE_BY_US:
        yield f"{name}: {kind.__base__.__name__}"
    for attribute in _attributes(kind):
        value = getattr(kind, attribute, None)
        has_arguments = inspect.isroutine(value) and attribute not in _OPERATORS
        yield f"{name}.{attribute}{_signature(value) if has_arguments else ''}"
        if isinstance(value, property) and value.fset:
            yield f"{name}.{attribute} = ..."


def _module(module):
    for short in module.__all__:
        name, value = f"{module.__name__}.{short}", getattr(module, short)
        if inspect.ismodule(value):
            yield from _module(value)
        elif inspect.isclass(value):
            yield from _class(name, value)
        else:
            yield name + (_signature(value) if callable(value) else "")


def python():
    yield from _module(ms)
    yield from _class("span", type(ms.schedules.Schedule(0, 1).input))  # whose class is private
    yield from _module(importlib.import_module("mpistream.device"))
    yield from _module(importlib.import_module("mpistream.torch"))


def commands():
    for name, parser in PARSERS.items():
        yield name
        for action in parser._actions:
            if action.dest not in ("help", argparse.SUPPRESS):
                words = action.option_strings or [action.metavar or action.dest]
                yield " ".join([name, *words, "|".join(map(str, action.choices or ()))]).rstrip()


def settings():
    table = (ROOT / "native/runtime/settings.cpp").read_text()
    return sorted(f"MPISTREAM_{name}" for name in re.findall(r'{"([A-Z_]+)", Kind::', table))


def installing():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    yield from (f"mpistream[{extra}]" for extra in project["optional-dependencies"])
    options = re.findall(r"option\(\s*'(\w+)'", (ROOT / "meson.options").read_text())
    yield from (f"meson -D{option}" for option in options)


def declarations(header):
    text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
    yield from re.findall(r"^#define \w+ .*", text, re.MULTILINE)
    code = re.sub(r'^(#.*|extern "C" \{|\})$', "", text, flags=re.MULTILINE)
    yield from (" ".join(one.split()) + ";" for one in code.split(";")[:-1])


def c_api():
    for header in HEADERS:
        yield from declarations(header)


if __name__ == "__main__":
    for part in (python, commands, settings, installing, c_api):
        print(f"[{part.__name__}]", *part(), sep="\n")
