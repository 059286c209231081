"""The long runs, and the replay of a failure. With no command, it does all three runs."""

import argparse
import itertools
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from harness import cxi_model

from soak.campaign import Batch
from soak.cycles import check_for_leaks
from soak.faults import Fault
from soak.launches import ROWS

_MESSAGES_PER_PROGRAM = 10_000  # that the long replays must add to the run
_REPLAYS = [
    ("marathon", "mpich-shm", 10),
    ("marathon", "mpich-proxy", 2),
    ("flood", "mpich-shm", 10),
    ("flood", "openmpi-shm", 10),
]
_NOTICE_SECONDS = 2


def batches(first):
    """Every row on every rank count that suits it, and then more where programs are cheapest."""
    plan = [(name, ranks, 30) for ranks in (3, 4) for name in ROWS]
    plan += [(name, 2, 100) for name in ROWS if "mixed" not in name]
    plan += [(name, 1, 100) for name in ROWS if name.endswith("-shm")]
    plan += [("mpich-shm", 2, 300), ("mpich-shm", 1, 300), ("openmpi-shm", 2, 300)] * 9
    for name, ranks, count in itertools.cycle(plan):
        yield Batch("varied", name, ranks, first, count)
        first += count


def run_programs(count, first):
    totals = Counter()

    def run(batch):
        totals.update(batch.run())
        print(f"{batch}: so far", *(f"{n:,} {what}" for what, n in totals.items()), flush=True)

    for batch in batches(first):
        if totals["programs"] >= count:
            break
        run(batch._replace(count=min(batch.count, count - totals["programs"])))
    for kind, name, programs in itertools.cycle(_REPLAYS):
        if totals["messages"] >= count * _MESSAGES_PER_PROGRAM:
            break
        run(Batch(kind, name, 2, first + totals["programs"], programs))
    print(
        "{programs:,} programs agreed with plain MPI in {messages:,} messages "
        "and {collectives:,} collectives".format_map(totals)
    )


def inject(fault):
    delay = fault.run()
    print(fault, "" if delay is None else f"was noticed in {delay:.2f} s", flush=True)
    assert delay is None or delay < _NOTICE_SECONDS, f"{fault} took too long to notice"


def run_faults(count, first):
    cxi_model.build()
    with ThreadPoolExecutor(3) as threads:  # they mostly wait
        faults = map(Fault.draw, range(first, first + count))
        done = sum(1 for _ in threads.map(inject, faults))
    print(f"{done} faults left no hang, no wrong data, no file and no process")


def run_cycles(count):
    for name in ("mpich-shm", "openmpi-shm", "mpich-proxy", "mpich-cxi"):
        print(f"{check_for_leaks(name, count):,} cycles on {name} leaked nothing", flush=True)


def run_everything():
    run_programs(10_000, 0)
    run_faults(200, 0)
    run_cycles(10_000)


def _parser():
    parser = argparse.ArgumentParser(prog="python -m soak", description=__doc__)
    parser.set_defaults(run=run_everything)
    commands = parser.add_subparsers()

    def add(name, run, **arguments):
        command = commands.add_parser(name)
        command.set_defaults(run=run)
        for argument, kind in arguments.items():
            options = {"type": kind} if callable(kind) else {"type": int, "nargs": "?"}
            command.add_argument(argument, default=kind, **options)

    add("programs", run_programs, count=10_000, first=0)
    add("faults", run_faults, count=200, first=0)
    add("cycles", run_cycles, count=10_000)
    add("replay", lambda **batch: print(dict(Batch(**batch).run())), **Batch.__annotations__)
    add("inject", lambda **fault: inject(Fault(**fault)), **Fault.__annotations__)
    return parser


if __name__ == "__main__":
    arguments = vars(_parser().parse_args())
    try:
        arguments.pop("run")(**arguments)
    except AssertionError as failure:
        sys.exit(str(failure))
