"""mpistream model"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import mpistream as ms
from mpistream._tools import files, parsing
from mpistream._tools.cli import model_output
from mpistream._tools.model import calibration, machine_file, machines, studies, traffic
from mpistream._tools.model.system import System

Command = Callable[[argparse.Namespace], None]

_DESCRIPTION = """\
Predict times on a machine that is not at hand, from the real schedules and the dispatcher's cost
model. The times are modelled, not measured. Run it alone: it needs no MPI."""

_LIFE = """\
Modelled time of a generation of Life on a torus of float64 cells.
  ready, standard  halos without a handshake, and with one. Both include life_overhead, which the
                   built-in machines take from MPI Advance: mpistream's own is unmeasured
  fused            one kernel that sends as it computes. It is assumed to pay one latency for each
                   of its three launches, in place of life_overhead
  no-overhead      ready without the overhead: only the kernel, the packing and the links"""

_COLLECTIVE = "Modelled time of {} of float32 with each algorithm. A size is the whole vector."

_ALLTOALLV = """\
Modelled time of an all-to-allv with each algorithm, without set_counts. A size is a rank's mean.
  uniform  blocks of random size       hot    one rank of each node sends 90% of its traffic
  zipf     block k has size k^-SKEW    bound  the busiest node's bytes over its NICs"""

_COLLECTIVES = {
    "allgather": "an all-gather",
    "reduce-scatter": "a reduce-scatter",
    "allreduce": "an all-reduce",
}
_MACHINES = f"{', '.join(machines.NAMES)} or FILE.toml"
_MOST_SKEW = 4
_LIFE_RANKS = list(calibration.LIFE_RANKS)


def _skew(text: str) -> float:
    try:
        if 0 <= float(text) <= _MOST_SKEW:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to {_MOST_SKEW}")


def _system(name: str) -> System:
    if name.lower() in machines.NAMES:
        return machines.built_in(name.lower())
    if not name.lower().endswith(".toml"):
        raise ms.UsageError(f"the machine must be {_MACHINES}, not {name!r}")
    return machine_file.read(Path(name))


def _life(options: argparse.Namespace) -> None:
    system, shape = _system(options.machine), options.size
    if options.calibration:
        if (system.name, shape, options.ranks) != ("frontier", calibration.LIFE_SHAPE, _LIFE_RANKS):
            raise ms.UsageError("--calibration takes no other --machine, --size or --ranks")
        model_output.show_calibration(options, system)
        return
    rows = list(studies.of_life(system, shape, options.ranks))
    subject = f"a generation of Life, {shape[0]} x {shape[1]} float64 cells"
    notes = _LIFE.splitlines()[1:]
    model_output.show(options, system, subject, rows, {"size": shape}, notes)


def _collective(options: argparse.Namespace) -> None:
    system, name = _system(options.machine), options.workload.replace("-", "_")
    rows = list(studies.of_collective(system, name, options.sizes, options.ranks))
    crossovers = list(studies.crossovers(rows))
    subject = f"{_COLLECTIVES[options.workload]} of float32"
    notes = model_output.describe_crossovers(crossovers)
    model_output.show(options, system, subject, rows, {"crossovers": crossovers}, notes)


def _alltoallv(options: argparse.Namespace) -> None:
    if options.skew is not None and options.load != "zipf":
        raise ms.UsageError("--skew is only for --load zipf")
    system, skew = _system(options.machine), traffic.SKEW if options.skew is None else options.skew
    rows = studies.of_alltoallv(system, options.load, skew, options.sizes, options.ranks)
    details = {"load": options.load} | ({"skew": skew} if options.load == "zipf" else {})
    subject = f"an all-to-allv, {' '.join(map(str, details.values()))} load"
    notes = ["A size is what a rank sends on average. No time includes set_counts or incast."]
    model_output.show(options, system, subject, rows, details, notes)


def _machine(options: argparse.Namespace) -> None:
    print(machine_file.encode(_system(options.machine)))


def _run(command: Command, options: argparse.Namespace) -> None:
    if plot := getattr(options, "plot", None):
        files.check_plot(plot)
    command(options)


def add_parser(commands: Any) -> None:
    group = commands.add_parser(
        "model",
        help="predict times at scale, without MPI",
        description=_DESCRIPTION,
        example="mpistream model allreduce --machine frontier --ranks 64,8192 --plot model.png",
        needs_mpi=False,
    )
    workloads = group.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def add(name: str, summary: str, text: str, example: str, command: Command) -> Any:
        example = f"mpistream model {name} {example}"
        parser = workloads.add_parser(
            name, help=summary, description=text, example=example, needs_mpi=False
        )
        parser.set_defaults(workload=name)
        parser.run_alone(partial(_run, command))
        return parser

    def add_sweep(parser: parsing.Parser, ranks: str, sizes: str | None = None) -> None:
        parser.option("--machine", str, "frontier", _MACHINES)
        parser.option("--ranks", parsing.rank_counts, ranks, "rank counts")
        if sizes:
            parser.option("--sizes", parsing.sizes, sizes, "in bytes")
        text = "draw the times, as PNG, SVG or PDF"
        parser.add_argument("--plot", type=parsing.plot_file, metavar="FILE", help=text)
        parser.add_json_flag()

    life = add("life", "the Game of Life", _LIFE, "--size 16384x16384 --ranks 8,64,512", _life)
    add_sweep(life, ",".join(map(str, _LIFE_RANKS)))
    shape = "x".join(map(str, calibration.LIFE_SHAPE))
    life.option("--size", parsing.grid_size, shape, "ROWSxCOLUMNS")
    text = "compare with Frontier's published times"
    life.add_argument("--calibration", action="store_true", help=text)

    for name, noun in _COLLECTIVES.items():
        parser = add(name, noun, _COLLECTIVE.format(noun), "--sizes 64M --ranks 8192", _collective)
        add_sweep(parser, "8,32,128,512,2048,8192", "1M,64M,1G")

    example = "--machine h200 --ranks 32,320 --skew 0.6"
    parser = add("alltoallv", "skewed all-to-all traffic", _ALLTOALLV, example, _alltoallv)
    add_sweep(parser, "32,64,128,320", "256M")
    parser.option("--load", traffic.LOADS, "zipf", "the traffic")
    parser.add_argument("--skew", type=_skew, help=f"the exponent of --load zipf ({traffic.SKEW})")

    text = "Print a machine as TOML, with the origin of each figure, to start your own from."
    parser = add("machine", "print a machine's file", text, "frontier > ours.toml", _machine)
    parser.add_argument("machine", metavar="MACHINE", help=_MACHINES)
