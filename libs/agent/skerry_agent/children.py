"""A runner's own children: the signals that tell of them, forking them, and reaping them."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterable

from skerry_agent import own_code
from skerry_agent.shimlog import note

_SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def signal_pipe() -> int:
    """A descriptor from which the numbers of received signals can be read."""
    outlet, inlet = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(inlet, warn_on_full_buffer=False)
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    return outlet


def fork(purpose: str, work: Callable[[], None], keep: Iterable[int]) -> int:
    """Do the work in a child that has only the descriptors to `keep`, and return its pid.

    Above all it must not have the runner's listener, which is the attempt's lock.
    """
    # Until the child has its own handlers, a signal to it would count as one to the runner.
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        if pid := os.fork():
            return pid
        try:
            _leave_runner({0, 1, 2, *keep, *own_code.descriptors})
            work()
            os._exit(0)
        except BaseException as error:
            note(f"{purpose} failed.", error)
        finally:
            os._exit(1)
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)


def reap() -> tuple[dict[int, int], bool]:
    """The exit codes of the children that have ended, and whether there are others."""
    exit_codes = {}
    try:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            code = os.waitstatus_to_exitcode(child[1])
            exit_codes[child[0]] = code if code >= 0 else 128 - code
    except ChildProcessError:
        return exit_codes, False
    return exit_codes, True


def _leave_runner(keep: set[int]) -> None:
    signal.set_wakeup_fd(-1)
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - keep:
        # This, unlike `close`, accepts the listing's own descriptor, which is closed already.
        os.closerange(descriptor, descriptor + 1)
    os.setsid()
