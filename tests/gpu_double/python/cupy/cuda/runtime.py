from cupy import _driver
from cupy._driver import CUDARuntimeError, is_hip

__all__ = ["CUDARuntimeError", "is_hip"]

streamCaptureModeGlobal, streamCaptureModeThreadLocal, streamCaptureModeRelaxed = range(3)
getDevice = _driver.get_device
setDevice = _driver.set_device


def getDeviceCount():
    return _driver.create("cuDeviceGetCount")


def deviceSynchronize():
    _driver.call("cuCtxSynchronize")
