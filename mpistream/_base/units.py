"""Sizes and times for people to read."""

from collections.abc import Sequence


def _scaled(value: float, units: Sequence[str], step: int) -> str:
    power = 0
    while abs(value) >= 999.5 and power + 1 < len(units):
        value, power = value / step, power + 1
    return f"{value:.3g} {units[power]}"


def format_bytes(count: float) -> str:
    return _scaled(count, ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"), 1024)


def format_seconds(seconds: float) -> str:
    if seconds == 0 or abs(seconds) >= 999.5:
        return f"{seconds:.0f} s"
    return _scaled(seconds * 1e9, ("ns", "us", "ms", "s"), 1000)
