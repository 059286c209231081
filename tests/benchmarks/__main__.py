"""Runs the benchmarks, saves each result as JSON, prints Markdown tables and draws plots.

A ratio is our time over the other's, and the worst of the MPIs that ran. Times are in microseconds.
"""

import argparse
import json
import sys
import time
from pathlib import Path

from harness.launch import ROOT

from benchmarks import launches, plots, tables
from benchmarks.catalogue import BENCHMARKS
from benchmarks.summaries import summary
from mpistream._tools.files import replacing

_FORMAT = 1


def _options(arguments, names):
    parser = argparse.ArgumentParser(
        prog="benchmarks",
        description=__doc__,
        epilog='example: make bench BENCH_ARGS="life kokkos --plots docs/images"',
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"only these, of: {', '.join(names)}")
    add("--saved", action="store_true", help="run nothing, and report the saved results")
    add("--details", action="store_true", help="also print every column, under each MPI")
    add("--results", type=Path, default=ROOT / "build/bench", help="their folder (build/bench)")
    add("--plots", type=Path, help="the plots' folder (that of the results)")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in names]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(names)}")
    return options


def _path(folder, benchmark, mpi):
    return folder / f"{benchmark.name}-{mpi}.json"


def _load(path):
    """None if it is missing, damaged or of another format."""
    try:
        result = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return result if isinstance(result, dict) and result.get("format") == _FORMAT else None


def _measure(benchmark, mpi, path):
    path.unlink(missing_ok=True)  # or an old result would pass for this run's
    began = time.monotonic()
    result = {"format": _FORMAT, "benchmark": benchmark.name, "mpi": mpi}
    result |= {"command": benchmark.shown, "rows": benchmark.run(mpi)}
    result["seconds"] = round(time.monotonic() - began)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(json.dumps(result, indent=1).encode())


def _report(benchmark, options, failures):
    """Returns its results."""
    print(f"## {benchmark.name}\n\n`{benchmark.shown}`\n", flush=True)
    if benchmark.needs_namespaces and not options.saved and not launches.may_make_namespaces():
        print("Not run: it needs root, and iproute2, for its network namespaces.\n")
        return []
    results = []
    for mpi in benchmark.mpis:
        path = _path(options.results, benchmark, mpi)
        try:
            if not options.saved:
                _measure(benchmark, mpi, path)
        except Exception as error:
            failures.append(f"{benchmark.name} ({mpi})")
            print(f"FAILED under {mpi}:\n\n```text\n{error}\n```\n", flush=True)
            continue
        if result := _load(path):
            results.append(result)
            if options.details:
                print(f"Under {mpi}:\n\n{tables.table(result['rows'])}\n", flush=True)
        else:
            print(f"There is no saved result under {mpi}.\n")
    if results:
        runs = " and ".join(f"{one['mpi']} ({one['seconds']} s)" for one in results)
        print(f"{summary(results)}\n\nRun under {runs}.\n", flush=True)
    return results


def main(arguments=None, benchmarks=BENCHMARKS):
    options = _options(arguments, [benchmark.name for benchmark in benchmarks])
    results, failures = [], []
    for benchmark in benchmarks:
        if not options.names or benchmark.name in options.names:
            results += _report(benchmark, options, failures)
    for title, to_limits in (("limits", True), ("peers", False)):
        if worst := tables.worst(results, to_limits):
            print(f"## The worst ratios to the {title}\n\n{tables.table(worst)}\n")

    paths = (_path(options.results, one, mpi) for one in benchmarks for mpi in one.mpis)
    saved = [result for result in map(_load, paths) if result]
    for picture in plots.draw(saved, options.plots or options.results):
        print(f"Drew {picture}")
    if failures:
        print(f"Failed: {', '.join(failures)}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
