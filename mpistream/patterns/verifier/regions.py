"""Rewrites a table on regions as one on vectors, to prove that it pairs and cannot deadlock."""

import numpy as np

from mpistream.patterns.steps import Buffer, StepTable


def as_vectors(table: StepTable) -> StepTable:
    """Each step reads a part of INPUT and writes a part of OUTPUT that no other step touches."""
    steps = table.steps.copy()
    for role, buffer in (
        ("source", Buffer.INPUT),
        ("target", Buffer.OUTPUT),
        ("with", Buffer.NONE),
    ):
        is_region = steps[f"{role}_buffer"] == Buffer.REGION
        steps[f"{role}_buffer"][is_region] = buffer
        steps[role] = np.cumsum(steps["count"]) - steps["count"]
    steps["terms"] = 0
    return StepTable(steps)
