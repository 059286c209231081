"""Shuts everything down at exit, or in MPI_Finalize if that comes first.

A rank first tells the others that it is leaving, so that ranks that wait for it raise. If it has
failed, it gives them a moment to do so, and then ends the job.
"""

import atexit
import ctypes
import fcntl
import math
import operator
import os
import signal
import sys
import termios
import time
import traceback
from contextlib import suppress
from functools import wraps
from typing import NoReturn

from mpistream._base.errors import Error, PeerError
from mpistream._base.native import lib
from mpistream._interpreter import exit_before_mpi4py
from mpistream._queues.stream import streams, unseen_failures
from mpistream._runtime import exit_status, launcher, lifetime, mpi_start, settings, trace
from mpistream._runtime.exit_status import Ending
from mpistream._runtime.waiting import poll_until

_AT_ITS_END = Ending(0, "is exiting, at the end of its program")
_FINALIZED = Ending(0, "is exiting, through MPI.Finalize()")
_FAILED_AT_EXIT = Ending(1, "could not finish its work at exit")

_OTHERS_EXIT_WITHIN = 2.0  # if they all exit with a failure, as after a bad argument
_OTHERS_RAISE_WITHIN = 2.0
_OTHERS_START_WITHIN = 5.0
_SECONDS_BETWEEN_LOOKS = 0.02

_is_watching = False
_must_finalize = False
_abort_status = 0
_plain_exit = os._exit


def _may_call_mpi() -> bool:
    if lifetime.is_child_of_rank() or not mpi_start.is_running():
        return False
    mpi = mpi_start.module()
    return bool(mpi.Query_thread() >= mpi.THREAD_SERIALIZED or mpi.Is_thread_main())


def _has_peers() -> bool:
    return _may_call_mpi() and mpi_start.world().size > 1


def watch_mpi() -> None:
    """Call once MPI runs. It is safe to repeat."""
    global _is_watching
    if _is_watching or not _may_call_mpi():
        return
    mpi = mpi_start.module()  # _runtime.mpi may be in the middle of importing it
    _is_watching = True
    lib.ms_rank_begin(mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size)
    # MPI_Finalize deletes these attributes first, while MPI still works.
    mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=_at_finalize), True)


def _say(message: str) -> None:
    """Writes a line, and lets the launcher read it, as MPICH's drops unread output at an abort."""
    with suppress(AttributeError, OSError, ValueError):  # the stream may be gone or closed
        sys.stderr.write(f"mpistream: {message}\n")
        sys.stderr.flush()
        poll_until(lambda: not any(fcntl.ioctl(sys.stderr, termios.FIONREAD, bytes(4))), 0.2)


def _announce(ending: Ending) -> None:
    if _has_peers():
        launcher.announce(mpi_start.world().rank, ending.status, ending.why)
        for context in list(lifetime.contexts):
            context.leave(ending.why)


def _do_all_leave_within(seconds: float) -> bool:
    """Also returns false if the launcher cannot tell."""
    if not _has_peers():
        return True
    monitor = launcher.ExitMonitor(range(mpi_start.world().size))

    def have_all_left() -> bool:
        for context in list(lifetime.contexts):
            lib.ms_comm_poll(context.handle)  # refuses the matches that peers offer
        if monitor.have_all_left():
            return True
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        return False

    return poll_until(have_all_left, seconds)


def _drain_streams() -> bool:
    """Returns whether all their work succeeded."""
    succeeded = True
    for stream in list(streams):
        try:
            stream.finish_sends()
            stream.drain()
        except Exception:
            _say(f"work that was still queued at exit failed:\n{traceback.format_exc().rstrip()}")
            succeeded = False
    for failure in unseen_failures:
        _say(failure)
    return succeeded and not unseen_failures


def _wind_up() -> bool:
    """Returns false, with the communicators still open, if queued work failed."""
    if not _drain_streams():
        return False
    for stream in list(streams):
        stream.close()
    for context in list(lifetime.contexts):
        context.free_requests()
        lifetime.retire_context(context)

    def is_over() -> bool:
        lifetime.collect()  # an aborted kernel may only now have let go of its requests
        return lifetime.close_contexts()

    if not poll_until(lambda: is_over() or not streams, settings.timeout_or_default()):
        _say("an aborted queue's kernel is still running at exit")
        return False

    def have_all_left() -> bool:
        if is_over():
            return True
        for context in lifetime.contexts:
            context.check_neighbours()
        return False

    try:
        poll_until(have_all_left, math.inf)  # as MPI_Finalize waits for the slowest rank
    except PeerError as error:
        if not poll_until(is_over, 1.0):  # that rank may only have been the first to finish
            _say(f"at exit, {error}")
            return False
    lifetime.collect()
    return True


def _abandon_work(ending: Ending) -> None:
    """Fails this rank's queues, and every wait of the other ranks."""
    if _may_call_mpi():
        for context in list(lifetime.contexts):
            context.fail(ending.why)  # first, so that peers know why its requests have gone
    for stream in list(streams):
        stream.abort()
    for context in list(lifetime.contexts):
        context.free_requests()


def _fail(ending: Ending) -> int:
    """Returns the status to abort the job with, which is that of the first rank to fail."""
    trace.end(repr(ending.exception) if ending.exception else f"it {ending.why}")
    if not _has_peers():
        _abandon_work(ending)
        return ending.status
    with suppress(Error, KeyboardInterrupt):  # the job must end all the same
        _announce(ending)
        _abandon_work(ending)
        _do_all_leave_within(_OTHERS_RAISE_WITHIN)
    own_rank = mpi_start.world().rank
    status, rank, _ = launcher.first_failure() or (ending.status, own_rank, ending.why)
    if rank == own_rank and ending.exception is None:  # Python prints an exception itself
        _say(f"rank {rank} {ending.why}, which ends the job")
    return status


def _end(ending: Ending) -> int:
    """Returns zero if MPI may be finalized, and otherwise the status to abort the job with."""
    if ending.exception is not None:
        return _fail(ending)
    try:
        _announce(ending)
        if ending.status and not _do_all_leave_within(_OTHERS_EXIT_WITHIN):
            return _fail(ending)
        if _wind_up():
            trace.end()
            return 0
    except BaseException:  # such as Ctrl-C, which would otherwise be lost
        _say(traceback.format_exc().rstrip())
    return _fail(_FAILED_AT_EXIT)


def _start_mpi_to_leave(ending: Ending) -> None:
    """Starts MPI if this rank never did, since the others would wait in MPI_Init for ever."""
    global _must_finalize
    if mpi_start.has_started() or not launcher.has_started_several_ranks():
        return
    if ending.status:
        lib.ms_exit_after(_OTHERS_START_WITHIN, ending.status)
    with suppress(Error):  # with no MPI to load, nobody is waiting
        from mpistream._runtime.mpi import MPI

        if not MPI.Is_initialized():  # the program meant to start it by hand
            _must_finalize = True
            MPI.Init()
    lib.ms_call_off_exit()


def _at_finalize(*_: object) -> None:
    if lifetime.is_child_of_rank():
        return
    ending = exit_status.ending()  # the call may come from an atexit function
    if isinstance(error := sys.exception(), SystemExit):  # or from a `finally`
        ending = exit_status.of_exit_code(error.code)
    status = _abort_status or _end(ending or _FINALIZED)
    lib.ms_rank_end()
    if status:
        mpi_start.world().Abort(status)


def _fail_at_process_exit() -> None:
    """Python's atexit functions cannot set the status, so this registers `_exit(1)` with C."""
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(1), None)


def _at_exit() -> None:
    global _abort_status
    ending = exit_status.ending() or _AT_ITS_END
    if not lifetime.is_forked_child():
        _start_mpi_to_leave(ending)
        _abort_status = _end(ending)
        lib.ms_rank_end()
        if _abort_status and _may_call_mpi() and (_has_peers() or lifetime.contexts):
            from mpi4py.run import set_abort_status

            set_abort_status(_abort_status)  # mpi4py aborts after Python has closed its files
        elif _abort_status and not ending.status:
            ending = _FAILED_AT_EXIT
            _fail_at_process_exit()
        elif _must_finalize:
            mpi_start.module().Finalize()
    if lifetime.is_child_of_rank():
        is_interrupted = isinstance(ending.exception, KeyboardInterrupt)
        exit_before_mpi4py(-signal.SIGINT if is_interrupted else ending.status)


def _end_at_once(status: int) -> int:
    """Returns the status to exit with. Without MPI_Finalize, the launcher kills the other ranks."""
    ending = Ending(status, f"is exiting through os._exit({status})")
    was_started = mpi_start.has_started()
    _start_mpi_to_leave(ending)
    if not _has_peers():
        return status
    from mpistream._runtime.mpi import MPI

    _announce(ending)
    if not status and (not was_started or _do_all_leave_within(_OTHERS_EXIT_WITHIN)):
        for stream in list(streams):
            stream.abort()
        if not launcher.first_failure():
            if MPI.Is_thread_main():
                MPI.Finalize()
            return 0
    status = _fail(ending._replace(status=status or 1))
    lib.ms_rank_end()
    return MPI.COMM_WORLD.Abort(status)


@wraps(_plain_exit)
def _exit(status: int) -> NoReturn:
    status = operator.index(status)
    try:
        if not lifetime.is_forked_child():
            status = _end_at_once(status % 256)
    finally:
        _plain_exit(status)


atexit.register(_at_exit)
os._exit = _exit
mpi_start.call_once_started(watch_mpi)
