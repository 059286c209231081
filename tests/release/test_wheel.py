"""The wheel that `make install` built, in an environment that has only what it asks for."""

import os
import re
import shlex
import subprocess
import sys
import venv
import zipfile
from email import message_from_bytes
from importlib.metadata import distribution
from pathlib import Path

import pytest
from harness import references
from harness.launch import ROOT, run
from packaging.requirements import Requirement

from mpistream._base.extras import EXTRAS

USERS_PROGRAM = """
import mpistream as ms
reveal_type(ms.Grid(ms.Comm(), 8).halo_init())
ms.Queue().enqueue_start("halo")
"""
WITHOUT_EXTRAS = """
import sys, mpistream
print(sorted({"mpi4py.MPI", "numba"} & set(sys.modules)))
from mpistream._tools.cli import main
for command in ("life --output a.png", "tune", "life --device cuda", "life --device hip"):
    assert main(command.split()) == 2
try:
    import mpistream.torch
except ImportError as error:
    print(error, file=sys.stderr)
"""


@pytest.fixture(scope="module")
def wheel():
    (path,) = ROOT.glob("build/dist/*.whl")
    with zipfile.ZipFile(path) as archive:
        yield archive


@pytest.fixture(scope="module")
def metadata(wheel):
    (name,) = (name for name in wheel.namelist() if name.endswith("/METADATA"))
    return message_from_bytes(wheel.read(name))


def needs(requirements, extra=""):
    return {
        requirement.name
        for requirement in map(Requirement, requirements or ())
        if not requirement.marker or requirement.marker.evaluate({"extra": extra})
    }


def borrow(name, prefix):
    """Links a package of this environment, and those that it needs: far quicker than pip."""
    package = distribution(name)
    tops = {file if file.parts[0] == ".." else file.parts[0] for file in package.files}
    for top in tops - {"__pycache__"}:
        source = Path(os.path.normpath(package.locate_file(top)))
        link = prefix / source.relative_to(sys.prefix)
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.is_symlink():
            link.symlink_to(source)
    for other in needs(package.requires):
        borrow(other, prefix)


@pytest.fixture(scope="module")
def programs(wheel, metadata, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("environment")
    venv.create(prefix, symlinks=True)
    for name in needs(metadata.get_all("Requires-Dist"), "mpich"):
        borrow(name, prefix)
    pip = [sys.executable, "-m", "pip", "--python", prefix, "install", "--no-index", "--no-compile"]
    subprocess.run([*pip, f"{wheel.filename}[mpich]"], check=True, timeout=120)
    return prefix / "bin"


def test_it_holds_the_package_and_nothing_else(wheel):
    sources = {
        str(file.relative_to(ROOT))
        for pattern in ("*.py", "*.pyi", "py.typed", "*.toml", "*.html")
        for file in (ROOT / "mpistream").rglob(pattern)
    }
    compiled = {
        f"mpistream/{name}.abi3.so" for name in ("_dlpack", "_fastpath", "_interpreter", "_native")
    }
    about = {"METADATA", "RECORD", "WHEEL", "entry_points.txt", "licenses/LICENSE"}
    names = {re.sub(r".*\.dist-info/", "", name) for name in wheel.namelist()}
    assert names == sources | compiled | about | {"mpistream/include/mpistream/device.h"}


def test_its_libraries_export_only_their_entry_points(wheel, tmp_path):
    for name in ("_dlpack", "_fastpath", "_interpreter", "_native"):
        library = wheel.extract(f"mpistream/{name}.abi3.so", tmp_path)
        symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True)
        assert symbols.split() == [f"PyInit_{name}"]


def test_each_install_line_names_the_packages_of_its_extra(metadata):
    assert metadata["License-Expression"] == "BSD-3-Clause"
    assert set(metadata.get_all("Provides-Extra")) == {*EXTRAS, "mpich", "openmpi", "intel"}
    requirements = metadata.get_all("Requires-Dist")
    for extra, (_, line) in EXTRAS.items():
        assert needs(shlex.split(line)) == needs(requirements, extra) - needs(requirements)


def test_life_runs(programs):
    command = programs / "mpiexec", "-n", 2, "mpistream", "life", "--size", "9x8", "--steps", 5
    output = run(*command, environment={"PATH": str(programs), "PYTHONPATH": ""}).output()
    assert references.life_census(references.random_cells((9, 8), 0), 5)[1] in output


def test_the_import_is_light_and_each_missing_extra_is_named(programs):
    outcome = run(programs / "python", "-c", WITHOUT_EXTRAS, environment={"PYTHONPATH": ""})
    assert outcome.output() == "[]\n"
    extras = "plot", "tune", "cuda13", "rocm", "torch"
    for line, extra in zip(outcome.stderr.splitlines(), extras, strict=True):
        assert line.endswith(f"mpistream[{extra}]: pip install {EXTRAS[extra][1]}")


def test_a_users_mypy_sees_the_types(programs):
    flags = "--strict", "--cache-dir=/dev/null", "--python-executable", programs / "python"
    report = run("mypy", *flags, "-c", USERS_PROGRAM).stdout
    revealed, mistake, summary = report.splitlines()
    assert revealed.endswith('.Request"')
    assert 'incompatible type "str"; expected "Request"' in mistake
    assert summary.startswith("Found 1 error")
