"""Helpers of the benchmarks. No module in here is a benchmark itself."""
