"""Learns how the program has ended, which Python does not tell an atexit function.

Python reads the `code` of the SystemExit that ends it, when no frame is left. That read is the
only sign of the status, and of a SystemExit that nothing has caught.
"""

import gc
import signal
import sys
from typing import NamedTuple

from mpistream._interpreter import make_exit_raise_instances

_LONGEST_REASON = 300


class Ending(NamedTuple):
    status: int
    why: str  # completes a sentence that begins "rank 3 "
    exception: BaseException | None = None  # an uncaught exception, other than SystemExit


_exit: Ending | None = None


def of_exit_code(code: object) -> Ending:
    """Returns the ending that `sys.exit(code)` causes."""
    if code is None or isinstance(code, int):
        status = (code or 0) % 256
        return Ending(status, f"is exiting with status {status}")
    return Ending(1, f"is exiting: {_text_of(code)}"[:_LONGEST_REASON])


def ending() -> Ending | None:
    """Returns None if the program has reached its end, or is still running."""
    is_interactive = hasattr(sys, "ps1") or sys.flags.inspect
    # Tools such as pytest also set last_value, but for exceptions that they have caught.
    frames = getattr(sys, "last_traceback", None)
    if frames is None or frames.tb_frame.f_back is not None or is_interactive:
        return _exit
    error = sys.last_value
    assert error is not None
    status = 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    why = f"is exiting with {type(error).__name__}: {_text_of(error)}".removesuffix(": ")
    return Ending(status, why[:_LONGEST_REASON], error)


def _text_of(thing: object) -> str:
    try:
        return str(thing)
    except Exception:
        return ""


def _watch_system_exit() -> None:
    [attributes] = gc.get_referents(vars(SystemExit))  # the dictionary behind the read-only view
    plain = attributes["code"]

    def read(error: SystemExit) -> object:
        global _exit
        code = plain.__get__(error)
        if sys._getframe().f_back is None:
            _exit = of_exit_code(code)
        return code

    attributes["code"] = property(read, plain.__set__, plain.__delete__, plain.__doc__)
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    if sys.version_info < (3, 12):
        make_exit_raise_instances(sys)


_watch_system_exit()
