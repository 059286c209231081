"""Jobs that compete for one link, under MLCC, a constant window and TCP alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpistream as ms
from mpistream._tools.bench.bottleneck import Bottleneck
from mpistream._tools.bench.interleave_launch import Transfers, run_together

CONTROLS = {"mlcc": ms.MLCC(), "constant_window": ms.MLCC(slope=0, intercept=1), "stock_tcp": None}
_LONE_CONTROLS = {"alone": None, "alone_with_mlcc": ms.MLCC()}

COMPUTE_SECONDS = 0.12
_TRANSFER_SECONDS = 0.096  # at the link's full rate
_CLOSE_ENOUGH = 1.1


@dataclass(frozen=True)
class Run:
    name: str
    jobs: list[Transfers]
    drops: int

    @property
    def iterations(self) -> NDArray[np.float64]:
        """Seconds, by job and iteration: the transfer, and the computing after it."""
        return np.diff(self.jobs)[..., 0] + COMPUTE_SECONDS


@dataclass(frozen=True)
class Experiment:
    jobs: int
    megabits: int
    iterations: int  # then the first job is late once, and half as many follow

    @property
    def nbytes(self) -> int:
        return int(self.megabits * 1e6 / 8 * _TRANSFER_SECONDS)

    def runs(self, mpiexec: Sequence[str], link: Bottleneck) -> Iterator[Run]:
        for name, control in _LONE_CONTROLS.items():
            pauses = [COMPUTE_SECONDS] * (self.iterations // 2)
            yield self._run(name, mpiexec, link, control, [pauses])
        punctual = [COMPUTE_SECONDS] * (self.iterations + self.iterations // 2)
        straggling = punctual.copy()
        # Half a period, which puts it on top of the job that it was taking turns with.
        straggling[self.iterations - 1] += (COMPUTE_SECONDS + _TRANSFER_SECONDS) / 2
        for name, control in CONTROLS.items():
            yield self._run(
                name, mpiexec, link, control, [straggling] + [punctual] * (self.jobs - 1)
            )

    def _run(
        self,
        name: str,
        mpiexec: Sequence[str],
        link: Bottleneck,
        control: ms.MLCC | None,
        pauses: Sequence[list[float]],
    ) -> Run:
        line = control and (control.slope, control.intercept)
        orders = [{"mlcc": line, "bytes": self.nbytes, "pauses": own} for own in pauses]
        transfers = sum(map(len, pauses))
        before = link.counts()
        timelines = run_together(mpiexec, link, orders, seconds=30 + transfers)
        after = link.counts()
        if after.bytes - before.bytes < 2 * transfers * self.nbytes:
            raise ms.Error("this MPI library found a way round the shaped link")
        return Run(name, timelines, after.drops - before.drops)

    def steady(self, run: Run) -> NDArray[np.float64]:
        """The last two thirds of the iterations before the straggler."""
        iterations = run.iterations[:, : self.iterations]
        return iterations[:, iterations.shape[1] // 3 :]

    def best(self, runs: Sequence[Run]) -> float:
        """The iteration that no sharing can beat: a lone job's best, unless the link is full."""
        seconds = min(float(self.steady(run).mean()) for run in runs if run.name in _LONE_CONTROLS)
        return max(seconds, self.jobs * (seconds - COMPUTE_SECONDS))

    def row(self, run: Run, runs: Sequence[Run]) -> dict[str, Any]:
        steady = self.steady(run)
        is_shared = run.name in CONTROLS
        best = self.best(runs) if is_shared else self.steady(runs[0]).mean()
        is_slow = run.iterations.mean(axis=0) > _CLOSE_ENOUGH * best
        before, after = np.split(is_slow, [self.iterations])
        return {
            "mode": run.name,
            "mean_ms": 1e3 * steady.mean(),
            "p99_ms": 1e3 * np.quantile(steady, 0.99),
            "mean/best": steady.mean() / best,
            "drops": run.drops,
            "settles_in": _settling(before) if is_shared else None,
            "recovers_in": _settling(after) if is_shared else None,
        }


def _settling(is_slow: NDArray[np.bool_]) -> int | None:
    """The iterations that pass before five in a row are close to the best."""
    in_a_row = min(5, len(is_slow) // 2)
    starts = range(len(is_slow) - in_a_row + 1)
    return next((start for start in starts if not is_slow[start : start + in_a_row].any()), None)
