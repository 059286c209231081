"""The tables of docs/performance.md: for each benchmark one, from its results under all MPIs."""

import itertools
from typing import NamedTuple

from benchmarks.tables import cell, is_ratio, markdown


def _merged(results):
    """Each ratio is the worst of the MPIs', and the times are from the launch of the first one."""
    merged = []
    for rows in zip(*(result["rows"] for result in results), strict=True):
        ratios = list(dict.fromkeys(filter(is_ratio, itertools.chain(*rows))))
        worst = max(rows, key=lambda row: row.get(ratios[0]) or 0) if ratios else rows[0]
        found = {name: [row[name] for row in rows if row.get(name) is not None] for name in ratios}
        merged.append(worst | {name: max(values, default=None) for name, values in found.items()})
    return merged


class Listed(NamedTuple):
    """A line for each case."""

    headings: dict[str, str] | None = None  # by column; without them it shows every column
    by_mpi: bool = False

    def table(self, results):
        rows = _merged(results)
        if self.by_mpi:
            launches = ([row | {"mpi": one["mpi"]} for row in one["rows"]] for one in results)
            rows = [row for case in zip(*launches, strict=True) for row in case]
        headings = self.headings or {column: column for row in rows for column in row}
        lines = [[cell(column, row.get(column, "")) for column in headings] for row in rows]
        return markdown(headings.values(), lines)


class BySize(NamedTuple):
    """A line for each ratio, and a column for each size."""

    labels: dict[str, str]  # by column; a label may name other columns in braces

    def table(self, results):
        rows, lines = _merged(results), {}
        for row in rows:
            for column, label in self.labels.items():
                if column in row:
                    lines.setdefault(label.format(**row), []).append(cell(column, row[column]))
        sizes = dict.fromkeys(cell("bytes", row["bytes"]) for row in rows)
        return markdown(["Bytes", *sizes], [[label, *cells] for label, cells in lines.items()])


def _listed(text, **options):
    return Listed(dict(pair.strip().split(": ") for pair in text.split(";")), **options)


_NEW_COUNTS = BySize(
    {
        "auto/counting": "New counts, over `MPI_Alltoall` and `MPI_Alltoallv`",
        "auto/mpi": "New counts, over `MPI_Alltoallv` alone",
        "kept/mpi": "Counts kept, over `MPI_Alltoallv` alone",
        "kept/limit": "Counts kept, over the limit",
    }
)
_SKEWED = _listed(
    """load: Load; bound_us: Lower bound, µs; fast/bound: `"fast"` / bound;
    fast/mpi: `"fast"` / MPI; auto/mpi: `"auto"` / MPI; auto_took: `"auto"` took"""
)
_INTERLEAVED = _listed(
    """mode: Mode; mean_ms: Mean, ms; p99_ms: p99, ms; mean/best: Mean / best; drops: Drops;
    settles_in: Settles in; recovers_in: Recovers in"""
)
_TRAINING = _listed(
    """compressor: Compressor; bytes: Gradients, bytes; step_ms: Step, ms; gloo_ms: With Gloo, ms;
    alone_ms: Without DDP, ms; step/gloo: Ratio to Gloo"""
)
_IN_PARTS = _listed(
    """bytes: Bytes; count: Parts; parts_us: In parts; part_us: For each part; mpi_us: MPI's parts;
    parts/mpi: Ratio to MPI; parts/whole: Ratio to one send"""
)

_FORMS = {
    "partitioned": _IN_PARTS,
    "partitioned-link": _IN_PARTS,
    "pingpong": _listed(
        """bytes: Bytes; direct_us: `comm.zeros`; mpi_c_us: MPI; limit_us: Limit;
        direct/mpi_c: Ratio to MPI; numpy/mpi_c: With NumPy buffers;
        direct/limit: Ratio to the limit"""
    ),
    "calls": _listed(
        """enqueued_us: One `synchronize` at the end; synchronized_us: One after each swap;
        mpi4py_us: mpi4py; enqueued/mpi4py: Ratio, at the end;
        synchronized/mpi4py: Ratio, after each"""
    ),
    "everyday": _listed("work: Work; ours_us: Time; baseline_us: Baseline; ours/baseline: Ratio"),
    "life": _listed(
        """side: Cells a side; ready_us: `--comm ready`; mpi_c_us: MPI; limit_us: Limit;
        ready/mpi_c: Ratio to MPI; fused/mpi_c: With `--comm fused`;
        ready/mpi: Ratio to mpi4py; ready/limit: Ratio to the limit"""
    ),
    "trace": _listed("off_us: A generation; on_us: With `MPISTREAM_TRACE`; slowdown: Ratio"),
    "halo": _listed(
        """side: A rank's cells a side; mpistream_us: mpistream; mpistream/better: Ratio to MPI;
        mpistream/mpi4py: To mpi4py; mpistream/ghex: To GHEX; mpistream/petsc: To PETSc;
        mpistream/limit: To the limit"""
    ),
    "solvers": _listed(
        """work: Work; count: Cells a side, or terms; mpistream_us: mpistream;
        baseline_us: Baseline; mpistream/baseline: Ratio"""
    ),
    "collectives": BySize(
        {
            "zeros/mpi": "`{collective}`, `comm.zeros`",
            "numpy/mpi": "`{collective}`, NumPy",
            "zeros/mpi4py": "`{collective}`, `comm.zeros` over mpi4py",
            "zeros/limit": "`{collective}`, `comm.zeros` over the limit",
        }
    ),
    "gloo": BySize({"zeros/gloo": "`{collective}` over Gloo's"}),
    "alltoallv": _NEW_COUNTS,
    "alltoallv-small": _NEW_COUNTS,
    "alltoallv-2x2": _SKEWED,
    "alltoallv-3x2": _SKEWED,
    "dispatch": BySize(
        {
            "graph/mpi": "Counts in the stream, over `MPI_Alltoall` and `MPI_Alltoallv`",
            "graph/host": "Counts in the stream, over `set_counts`",
            "limit/mpi": "The limit, over MPI",
        }
    ),
    "dispatch-2x2": _listed(
        """load: Load; graph_us: Counts in the stream; graph/host: Ratio to `set_counts`;
        graph/mpi: Ratio to MPI; took: `"auto"` took"""
    ),
    "planning": _listed(
        """nodes: Nodes; fast_us: Stages and a rank's steps; schedule_us: `ms.fast.schedule`;
        textbook_us: Textbook, stages alone; stages: Stages; textbook_stages: The textbook's;
        fast/pass: Passes over the matrix; auto/pass: Passes, with `"auto"`;
        paper_us: FAST's paper, on other hardware"""
    ),
    "c-pingpong": BySize({"direct/mpi": "`MPIX_Alloc_direct`", "malloc/mpi": "Ordinary memory"}),
    "kokkos": _listed(
        """program: Program; size: Size; mpi: MPI; stream_us: Stream; mpi_us: Plain MPI;
        stream/mpi: Ratio to MPI; stream/limit: Ratio to the kernel alone""",
        by_mpi=True,
    ),
    "interleave-2": _INTERLEAVED,
    "interleave-4": _INTERLEAVED,
    "priority": _listed(
        """bytes: Bulk bytes; idle_us: Idle link; equal_us: Equal priority;
        low_us: Bulk at `"low"`; low_worst_us: Its worst; bulk_low/equal: Cost to the bulk"""
    ),
    "compression": _listed(
        """compressor: Compressor; bytes: Bytes; sent_bytes: Sent; ours_us: Time;
        ours/plain: Ratio to plain; ours/mpi: Ratio to MPI; error: Error of one step"""
    ),
    "ddp": _TRAINING,
    "backend": _listed(
        """call: Call; bytes: Bytes; ours_us: mpistream; gloo_us: Gloo; alone_us: Tensors alone;
        ours/gloo: Ratio to Gloo"""
    ),
    "ddp-link": _TRAINING,
    "proxy": _listed("bytes: Bytes; numpy_us: Proxy; mpi4py_us: mpi4py; numpy/mpi4py: Ratio"),
}


def summary(results):
    return _FORMS.get(results[0]["benchmark"], Listed()).table(results)
