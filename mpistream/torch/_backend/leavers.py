"""Finds out whether a peer has left the group, with no collective to show it."""

import numpy as np

from mpistream._api.comm import Comm
from mpistream._api.matching import Matching, imatch
from mpistream._base.errors import PeerError

_TAG = 1  # Nobody sends with it.


class Leavers:
    def __init__(self, comm: Comm) -> None:
        self._comm = comm
        self._probes: dict[int, Matching] = {}

    def why_gone(self, peer: int) -> str | None:
        """A rank that has left refuses every match, even one that it would never have made."""
        if peer not in self._probes:
            self._probes[peer] = imatch(self._comm.recv_init(np.empty(0, np.uint8), peer, _TAG))
        try:
            self._probes[peer].test()
        except PeerError as error:
            return str(error).partition(": ")[2] or str(error)
        return None

    def clear(self) -> None:
        self._probes.clear()
