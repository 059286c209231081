"""Kernels for partitioned requests on the host. Part after part gets `stamp[0]` plus its index."""

import numpy as np

from mpistream.device import parrived, pready, pwait

CALLS = {"pready": pready, "parrived": parrived, "pwait": pwait}


def produce(handle, array, parts, stamp):
    indices = np.arange(array.size).reshape(parts, -1)
    for part in reversed(range(parts)):
        array.flat[indices[part]] = indices[part] + stamp[0]
        pready(handle, part)


def consume(handle, array, parts, copy):
    for part, indices in enumerate(np.arange(array.size).reshape(parts, -1)):
        if pwait(handle, part):
            copy[indices] = array.flat[indices]


def call(name, handle, part, result):
    result[0] = bool(CALLS[name](handle, part))


def rally(send, receive, outgoing, incoming, serves):
    """Each part is one more than the last that came, so neither rank can run ahead."""
    last = 0
    for part in range(outgoing.size):
        if not serves and pwait(receive, part):
            last = incoming[part]
        outgoing[part] = last + 1
        pready(send, part)
        if serves and pwait(receive, part):
            last = incoming[part]
