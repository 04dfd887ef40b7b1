"""The forker: a preloaded, single-threaded process of which each runner is a fork.

It reads requests from the socket on its standard input and ends when the shim closes that. It
never sees a job's environment, so no runner inherits another's secrets.
"""

from __future__ import annotations

import ctypes
import gc
import os
import signal
import socket
from typing import NoReturn

from skerry_agent import own_code, runner, shell
from skerry_agent.folder import Folder
from skerry_agent.shimlog import note

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36

_prctl = ctypes.CDLL(None, use_errno=True).prctl


def run(folder: Folder) -> None:
    requests = socket.socket(fileno=os.dup(0))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    _prctl(_PR_SET_NAME, b"skerry-forker")
    _reset_signals()
    shell.base_environment()
    own_code.pin(folder.live_bundle)
    # Otherwise a collection in a runner would copy every page that it shares with the forker.
    gc.freeze()
    while True:
        attempt_id, descriptors, _, _ = socket.recv_fds(requests, 64, 1)
        if not attempt_id:
            return
        for listener in descriptors:
            try:
                if os.fork() == 0:
                    requests.close()
                    _become_runner(folder, attempt_id.decode(), listener)
            except OSError as error:
                note(f"Cannot fork a runner for {attempt_id.decode()}: {error}")
            os.close(listener)


def _reset_signals() -> None:
    """Undo what nohup and the like did, since jobs would inherit it."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # Python ignores these two for itself, and `subprocess` restores them for the job.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    # The kernel reaps the runners.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)


def _become_runner(folder: Folder, attempt_id: str, listener: int) -> NoReturn:
    try:
        os.setsid()
        _prctl(_PR_SET_NAME, b"skerry-runner")
        if _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)) != 0:
            raise OSError(ctypes.get_errno(), "cannot become a child subreaper")
        runner.run(folder, attempt_id, socket.socket(fileno=listener))
    except BaseException as error:
        note(f"The runner of {attempt_id} failed.", error)
        os._exit(1)
    os._exit(0)
