"""Waits in a call that every rank must make."""

from collections.abc import Callable

from mpistream._base.errors import PeerError, Timeout
from mpistream._runtime import settings
from mpistream._runtime.waiting import poll_until


def wait_for_all(
    is_done: Callable[[], bool], check_peers: Callable[[], None], call: str, **pace: float
) -> None:
    def is_over() -> bool:
        if is_done():
            return True
        try:
            check_peers()
        except PeerError as error:
            raise PeerError(f"{call} is collective, and {error}") from None
        return False

    timeout = settings.timeout_or_default()
    if not poll_until(is_over, timeout, **pace):
        raise Timeout(
            f"{call} is collective, and some rank has not done its part "
            f"within {timeout:g} s (MPISTREAM_TIMEOUT)"
        )
