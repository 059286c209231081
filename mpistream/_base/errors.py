"""The exceptions that mpistream raises."""


class Error(Exception):
    """The base of all mpistream's errors."""


class UsageError(Error, ValueError):
    """A call broke a rule. It changed nothing, and the queue is still usable."""


class MatchError(Error):
    """The ranks disagree about a request."""


class Timeout(Error, TimeoutError):
    """A wait ran out of time."""


class PeerError(Error):
    """A peer died, failed or freed its end."""


class TransportError(Error):
    """A transport is unavailable, or has failed."""


for _error in (Error, UsageError, MatchError, Timeout, PeerError, TransportError):
    _error.__module__ = "mpistream"  # the name that tracebacks show
