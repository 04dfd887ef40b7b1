"""Ending all that was started from a folder whose journals are gone, going by its path alone."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import time
from urllib.parse import urlencode

from skerry_agent import container_init, docker, orphans, processes
from skerry_agent.folder import Folder
from skerry_agent.processes import Process

FOLDER_LABEL = "skerry.folder"

_PATIENCE_SECONDS = 10.0
_ENGINE_SECONDS = 5.0
_CAUSE = "its folder was deleted or replaced while jobs ran"


def has_stray_shim(folder: Folder) -> bool:
    """Whether a shim serves an earlier folder of this path. Its lock is its standard input."""
    for shim in _ours(processes.in_role(folder, "shim")):
        with contextlib.suppress(OSError):
            is_shim = shim.session == shim.pid  # Not its child, between fork and exec.
            if is_shim and not os.path.samefile(f"/proc/{shim.pid}/fd/0", folder.shim_lock):
                return True
    return False


def evict(folder: Folder) -> None:
    """Return once none of it is left but this process, or raise OSError."""
    try:
        _kill_processes(folder)
    finally:
        remove_containers(folder)


def remove_containers(folder: Folder) -> None:
    filters = json.dumps({"label": [f"{FOLDER_LABEL}={folder.root}"]})
    listing = f"/containers/json?{urlencode({'all': 1, 'filters': filters})}"
    deadline, left, problem = time.monotonic() + _PATIENCE_SECONDS, [], ""
    try:
        engine = docker.Engine(docker.find_socket(), _ENGINE_SECONDS)
        while left := engine.json("GET", listing):
            for container in left:
                if time.monotonic() > deadline:
                    raise OSError(
                        f"{_CAUSE}, and Docker does not remove the container "
                        f"{container['Id'][:12]}. Remove it with `docker rm -f`. {problem}"
                    )
                try:
                    engine.json("DELETE", f"/containers/{container['Id']}?force=1&v=1")
                except docker.DockerError as error:
                    problem = error.message
                    time.sleep(0.1)
    except docker.DockerError as error:
        # A host needs no engine, unless a container of ours may be running without it.
        if left or _runs_a_deleted_script(folder):
            raise OSError(f"{_CAUSE}, and a container is left. {error.message}") from None


def _kill_processes(folder: Folder) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        agents = _ours(processes.in_role(folder, "shim") + processes.in_role(folder, "runner"))
        # Runners go last: while one lives, no process of its job can leave its tree.
        processes.send(agents, signal.SIGSTOP)
        table = processes.scan()
        marked = _ours(orphans.of_folder(folder.attempts, table))
        below = processes.descendants([p.pid for p in agents + marked], table)
        spared = {os.getpid(), *(p.pid for p in agents)}
        left = [p for p in marked + below if p.alive and p.pid not in spared] or agents
        if not left:
            return
        if time.monotonic() > deadline:
            pids = sorted({p.pid for p in left})[:10]
            raise OSError(f"{_CAUSE}, and the processes {pids} outlive SIGKILL. End them as root.")
        processes.send(left, signal.SIGKILL)
        time.sleep(0.01)


def _ours(found: list[Process]) -> list[Process]:
    return [p for p in found if p.pid != os.getpid() and not _has_another_root(p)]


def _has_another_root(process: Process) -> bool:
    """There the same path names another folder, such as a system container's own agent's."""
    try:
        return not os.path.samefile(f"/proc/{process.pid}/root", "/")
    except OSError:
        return False


def _runs_a_deleted_script(folder: Folder) -> bool:
    # A mount's source is named from the top of its file system, which may be a subvolume.
    script = re.escape(container_init.SCRIPT_PATH)
    mount = re.compile(rf" /[^/ ]*(\S*)/[^/ ]+/script//deleted {script} ")
    attempts = str(folder.attempts).replace(" ", r"\040")
    for process in processes.scan():
        with contextlib.suppress(OSError):
            found = mount.search(os.fsdecode(processes.read_proc(process.pid, "mountinfo")))
            if found and attempts.endswith(found[1]):
                return True
    return False
