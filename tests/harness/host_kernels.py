"""What a conformance case may enqueue on any stream. Plain callables need no compiling."""

import time


def fill(array, value):
    array[...] = value


def copy(target, source):
    target[...] = source


def add(array, value):
    array += value


def append(log, source):
    """log[0] counts the entries. Each is the source's value, or -1 if its elements differ."""
    log[0] += 1
    log[log[0]] = source.flat[0] if (source == source.flat[0]).all() else -1


def sleep(seconds):
    time.sleep(seconds)
