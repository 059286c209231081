"""Rewrites a reduction of several terms as the chain of folds that it stands for."""

import numpy as np

from mpistream.patterns.steps import Buffer, Kind, StepTable
from mpistream.patterns.verifier.world import ScheduleError


def as_folds(schedule: StepTable) -> StepTable:
    """Gives each fold its own round, and keeps the partial result in a new part of WIDE."""
    steps, wide = schedule.steps, schedule.wide
    for index in np.flatnonzero(steps["terms"] > 1)[::-1]:
        row, later = steps[index], steps[index + 1 :].copy()
        if (
            (row["kind"], row["with_buffer"]) != (Kind.COPY, Buffer.NONE)
            or row["target_buffer"] == row["source_buffer"]
            or np.count_nonzero(steps["round"] == row["round"]) > 1
        ):
            raise ScheduleError(
                f"step {index} has several terms, so it must be a copy into another buffer, with "
                "no `with`, in a round of its own"
            )
        nth = np.arange(int(row["terms"]) - 1)
        folds = np.repeat(row, len(nth))
        folds["terms"], folds["round"] = 0, row["round"] + nth
        folds["source"] += (nth + 1) * row["count"]
        folds["with_buffer"], folds["with"] = Buffer.WIDE, wide
        folds["with_buffer"][0], folds["with"][0] = row["source_buffer"], row["source"]
        partial = folds[:-1]
        partial["target_buffer"], partial["target"], partial["flags"] = Buffer.WIDE, wide, 0
        later["round"] += len(nth)
        steps, wide = np.concatenate((steps[:index], folds, later)), wide + int(row["count"])
    return StepTable(steps, schedule.scratch, wide)
