"""Builds the model of the CXI provider, and gives a rank its controls."""

import ctypes

from harness import doubles
from harness.launch import ROOT

_FOLDER = ROOT / "build" / "cxi_model"
TRAFFIC_CLASSES = {  # rdma/fabric.h
    "best_effort": 0x200,
    "low_latency": 0x201,
    "dedicated_access": 0x202,
    "bulk_data": 0x203,
}
VERSIONS = ["1.15", "1.21", "1.22", "1.22-hpe", "2.1", "2.3"]
ENVIRONMENT = {"FI_PROVIDER_PATH": str(_FOLDER / "provider")}


def build():
    return doubles.build(_FOLDER.name)


class Controls:
    """The functions that tests/cxi_model/README.md lists. Each acts on this process."""

    def __init__(self):
        library = ctypes.CDLL(str(_FOLDER / "provider" / "libcximodel-fi.so"))
        library.cxi_model_stat.restype = ctypes.c_int64
        self._library = library
        self.hold, self.release = library.cxi_model_hold, library.cxi_model_release
        self.reset_peaks = library.cxi_model_reset_peaks

    def __getitem__(self, statistic):
        return self._library.cxi_model_stat(statistic.encode())

    def fail(self, kind, nth):
        self._library.cxi_model_fail(kind.encode(), nth)
