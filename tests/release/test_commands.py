"""What every command has in common."""

import contextlib

import pytest
from harness.commands import PARSERS, command_in, objection_to
from harness.launch import run, run_function

from mpistream._tools import cli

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
