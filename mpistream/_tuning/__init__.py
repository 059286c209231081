"""Chooses what `algorithm="auto"` stands for, from a tuning model or the cost model."""
