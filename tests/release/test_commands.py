"""What every command has in common."""

import contextlib
import sys

import pytest
from harness.commands import PARSERS, command_in, objection_to
from harness.launch import run, run_function

from mpistream._tools import bench, cli

# Added to an example's last line, so that it takes seconds.
SHORTENED = {
    "mpistream bench": "--rounds 1",
    "mpistream bench interleave": "--iterations 4",
    "mpistream bench scaling": "--steps 5 --sweep strong",
    "mpistream tune": "--sizes 8,1K --rounds 1",
}
# Those that only running the command can find.
MISTAKES = {
    "bench calls": "needs 2 ranks",
    "bench interleave": "launches its own jobs",
    "bench scaling": "launches its own jobs",
    "model life --machine summit": "summit",
    "report missing": "missing",
    "selftest --require-transport proxy": "proxy is required",
    "tune --from missing.csv": "missing.csv",
}


def example_of(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([*name.split()[1:], "--help"])
    return capsys.readouterr().out.partition("\nexample:\n")[2].splitlines()


@pytest.mark.parametrize("name", PARSERS)
def test_help_ends_with_an_example_that_parses(name, capsys):
    commands = [command_in(line) for line in example_of(name, capsys)]
    assert " ".join(commands[-1]).startswith(name)
    assert list(map(objection_to, commands)) == [None] * len(commands)


@pytest.mark.thorough
@pytest.mark.parametrize("name", PARSERS)
def test_the_example_runs(name, capsys):
    lines = [line for line in example_of(name, capsys) if "srun" not in line]
    flags = SHORTENED.get(name) or SHORTENED.get(name.rpartition(" ")[0], "")
    run("/bin/sh", "-ec", "\n".join(lines) + f" {flags}", timeout=300).output()


@pytest.mark.parametrize("name", PARSERS)
def test_help_explains_each_flag(name):
    flags = [action for action in PARSERS[name]._actions if action.option_strings]
    assert [flag.option_strings for flag in flags if not flag.help] == []


def make_each_mistake():
    for name in PARSERS:
        with pytest.raises(SystemExit):
            cli.main([*name.split()[1:], "--no-such-flag"])
    for line in MISTAKES:
        with contextlib.suppress(SystemExit), contextlib.redirect_stdout(None):
            cli.main(line.split())


def test_a_mistake_prints_one_message_from_three_ranks():
    outcome = run_function(make_each_mistake, ranks=3)
    messages = outcome.stderr.splitlines()
    assert (outcome.output(), len(messages)) == ("", len(PARSERS) + len(MISTAKES)), outcome.stderr
    assert all(": error: " in message for message in messages)
    for cause, message in zip(MISTAKES.values(), messages[len(PARSERS) :], strict=True):
        assert cause in message


NEW_BENCHMARK = """
def add_parser(benchmarks):
    parser = benchmarks.add_parser("novel", example="mpistream bench novel", needs_mpi=False)
    parser.option("--laps", int, 3, "to run")
    parser.run_alone(lambda options: print(options.laps, "laps"))
"""


def test_a_new_benchmark_is_one_file(tmp_path, monkeypatch, capsys):
    (tmp_path / "novel.py").write_text(NEW_BENCHMARK)
    monkeypatch.setattr(bench, "__path__", [*bench.__path__, str(tmp_path)])
    assert cli.main(["bench", "novel", "--laps", "5"]) == 0
    assert capsys.readouterr().out == "5 laps\n"
    del sys.modules[f"{bench.__name__}.novel"], bench.novel


def show_what_is_loaded():
    for name in PARSERS:
        with contextlib.suppress(SystemExit), contextlib.redirect_stdout(None):
            cli.main([*name.split()[1:], "--help"])
    with contextlib.redirect_stdout(None):
        assert cli.main(["bench", "planning", "--nodes", "2", "--rounds", "1"]) == 0
    print(sorted({"cupy", "matplotlib", "mpi4py.MPI", "numba", "torch"} & set(sys.modules)))


def test_listing_the_benchmarks_loads_nothing_heavy():
    assert run_function(show_what_is_loaded).output() == "[]\n"


@pytest.mark.parametrize("command", ["bench halo", "bench pingpong", "life", "info", "selftest"])
def test_a_missing_mpi_library_is_explained(command):
    outcome = run("mpistream", *command.split(), environment={"MPI4PY_LIBMPI": "/no/libmpi.so"})
    assert (outcome.status, outcome.stderr.count("\n")) == (1, 1), outcome.stderr
    assert "pip install mpich" in outcome.stderr
