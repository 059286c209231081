"""Benchmarks. Each runs beside its baselines, interleaved in one launch, and checks its results.

Internal: any release may change it.
"""
