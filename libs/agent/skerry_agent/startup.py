"""The `start` command: make sure that a shim of this bundle answers."""

from __future__ import annotations

import contextlib
import fcntl
import importlib.util
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

from skerry_agent import eviction, processes, shimlog
from skerry_agent.folder import Folder, open_lock, replace_file, try_lock
from skerry_agent.host import STANDARD_PATH, known_identity

_ANSWER_SECONDS = 10.0
_EXIT_SECONDS = 3.0
_START_SECONDS = 30.0
_POLL_SECONDS = 0.005
# For finding tools and the engine; some interpreters need the last. Jobs inherit none of them.
_KEPT_VARIABLES = ("PATH", "DOCKER_HOST", "LD_LIBRARY_PATH")


def start(folder: Folder, bundle: bytes) -> int:
    """Return the shim's pid."""
    if importlib.util.find_spec("_ctypes") is None:
        raise OSError("this Python was built without ctypes. Use the system's python3.")
    folder.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.root.chmod(0o700)
    os.chdir(folder.root)
    fcntl.flock(open_lock(folder.command_lock), fcntl.LOCK_EX)

    shim_lock = open_lock(folder.shim_lock)
    if eviction.has_stray_shim(folder):
        folder.host_id.unlink(missing_ok=True)  # A copy's journals may lack attempts.
    if not known_identity(folder):
        # A new identity tells the control plane that the host's GPUs are free.
        eviction.evict(folder)
    is_current = folder.live_bundle.exists() and folder.live_bundle.read_bytes() == bundle
    deadline = time.monotonic() + _ANSWER_SECONDS
    while is_current and not try_lock(shim_lock) and time.monotonic() < deadline:
        if _answers(folder):
            if (pid := _pid_if_in_this_environment(folder)) is not None:
                return pid
            break
        time.sleep(_POLL_SECONDS)

    # Written before the old shim is ended, so that a full disk leaves that one serving.
    staged = folder.live_bundle.with_suffix(".next")
    if not is_current:
        staged.parent.mkdir(exist_ok=True)
        replace_file(staged, bundle)
    take_over(folder, shim_lock, signal.SIGTERM, _EXIT_SECONDS)
    if not is_current:
        staged.replace(folder.live_bundle)
    shim = _spawn_shim(folder, shim_lock)
    _await_answer(folder, shim)
    return shim.pid


def take_over(folder: Folder, shim_lock: int, request: signal.Signals, patience: float) -> None:
    """Get the shim lock: ask its holder to leave, and kill it if it does not."""
    for number, seconds in ((request, patience), (signal.SIGKILL, _START_SECONDS)):
        if try_lock(shim_lock):
            return
        processes.send(processes.in_role(folder, "shim"), number)
        deadline = time.monotonic() + seconds
        while not try_lock(shim_lock) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    if not try_lock(shim_lock):
        raise OSError(f"a process that is not its shim holds {folder.shim_lock}. End that process.")


def _shim_environment() -> dict[str, str]:
    kept = {name: os.environ[name] for name in _KEPT_VARIABLES if os.environ.get(name)}
    return {"PATH": STANDARD_PATH, "LANG": "C.UTF-8", **kept}


def _pid_if_in_this_environment(folder: Folder) -> int | None:
    try:
        pid = int(folder.pid.read_text())
        entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    except (OSError, ValueError):
        return None
    live = {name: value for name, _, value in (entry.partition("=") for entry in entries)}
    wanted = _shim_environment()
    return pid if all(live.get(name) == wanted.get(name) for name in _KEPT_VARIABLES) else None


def _spawn_shim(folder: Folder, shim_lock: int) -> subprocess.Popen[bytes]:
    log = os.open(folder.log, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    shimlog.trim(log)
    return subprocess.Popen(
        folder.command_line("shim"),
        stdin=shim_lock,
        stdout=log,
        stderr=log,
        env=_shim_environment(),
        start_new_session=True,
    )


def _await_answer(folder: Folder, shim: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not _answers(folder):
        if shim.poll() is not None:
            last = folder.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise OSError(f"the shim exited at once. The last line of {folder.log} is: {last}")
        if time.monotonic() > deadline:
            shim.kill()
            raise OSError(f"the shim did not answer in {_START_SECONDS:.0f} s. See {folder.log}.")
        time.sleep(_POLL_SECONDS)


def _answers(folder: Folder) -> bool:
    with socket.socket(socket.AF_UNIX) as connection, contextlib.suppress(OSError):
        connection.settimeout(_ANSWER_SECONDS)
        connection.connect(folder.socket.name)
        # Any reply will do. Asking for the host's facts might wait for a slow nvidia-smi.
        connection.sendall(b"GET / HTTP/1.1\r\nHost: shim\r\n\r\n")
        return connection.recv(4096).startswith(b"HTTP/1.1 ")
    return False
