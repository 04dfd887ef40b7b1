"""Handing a session to the attempt's deputy, and starting that on first need.

An ordinary user cannot enter a container's files or network, and the image may hold no tool that
could act for us. So the engine runs the host's own Python, mounted into an empty image, as root.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import socket
import sys
import time
from pathlib import Path
from typing import Any

from skerry_agent.docker import DockerError, Engine
from skerry_agent.job_context import JobContext
from skerry_agent.sessions import container_exec
from skerry_agent.sessions.channel import Channel, Refused
from skerry_agent.sessions.deputy import SOCKET_NAME

_IMAGE = "skerry-deputy"
_EMPTY_TAR = bytes(1024)
_HOME = "/skerry-deputy"
_START_SECONDS = 20.0
_LIBRARIES = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store")
_PROGRAM = (
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "from skerry_agent.sessions import deputy; deputy.main(sys.argv[2])"
)


def hand_over(channel: Channel, request: dict[str, Any], job: JobContext) -> None:
    folder = Path(channel.connection.getsockname()).absolute().with_name("deputy")
    folder.mkdir(mode=0o700, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    fcntl.flock(handle, fcntl.LOCK_EX)
    deputy = _call(handle)
    if deputy is None:
        with container_exec.witness(job) as witness:
            deputy = _start(folder, handle, job, witness)
    os.close(handle)
    with deputy:
        socket.send_fds(deputy, [json.dumps(request).encode()], [channel.connection.fileno()])
        channel.is_open = True
        # While this process lives, the session counts as activity.
        deputy.recv(1)


def _call(folder: int) -> socket.socket | None:
    deputy = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    if deputy.connect_ex(f"/proc/self/fd/{folder}/{SOCKET_NAME}") == 0:
        return deputy
    deputy.close()
    return None


def _start(folder: Path, handle: int, job: JobContext, witness: int) -> socket.socket:
    (folder / SOCKET_NAME).unlink(missing_ok=True)
    # This module lies at BUNDLE/skerry_agent/sessions/.
    shutil.copyfile(Path(__file__).parents[2], folder / "agent.pyz")
    engine = Engine(job.docker_socket)
    path = f"/containers/{_create(engine, _description(folder, job, witness))}"
    try:
        engine.json("POST", f"{path}/start")
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            if (deputy := _call(handle)) is not None:
                return deputy
            if not engine.json("GET", f"{path}/json")["State"]["Running"]:
                break
            time.sleep(0.02)
        problem = "the host's Python does not run in it"
    except DockerError as error:
        problem = "it ended at once" if error.status == 404 else error.message
    with contextlib.suppress(DockerError):
        engine.json("DELETE", f"{path}?force=1")
    raise Refused(
        "An agent that is not root serves SFTP and forwards from a second container, which did "
        f"not start: {problem}. Enrol the host as root, or copy files through `ssh` and `tar`."
    )


def _create(engine: Engine, description: dict[str, Any]) -> str:
    try:
        engine.json("GET", f"/images/{_IMAGE}:empty/json")
    except DockerError:
        path = f"/images/create?fromSrc=-&repo={_IMAGE}&tag=empty"
        with engine.open("POST", path, _EMPTY_TAR, {"Content-Type": "application/x-tar"}) as reply:
            reply.read()
    return str(engine.json("POST", "/containers/create", description)["Id"])


def _description(folder: Path, job: JobContext, witness: int) -> dict[str, Any]:
    python = os.path.realpath(sys.executable)
    libraries = [path for path in os.environ.get("LD_LIBRARY_PATH", "").split(":") if path]
    needed = {*_LIBRARIES, *libraries, os.path.realpath(sys.base_prefix), python} - {"/"}
    mounts = [
        {"Type": "bind", "Source": path, "Target": path, "ReadOnly": True}
        for path in sorted(needed)
        if os.path.isabs(path)
        and os.path.exists(path)
        and not any(path.startswith(f"{other}/") for other in needed)
    ]
    settings = [container_exec.first_pid(job), job.working_dir, witness]
    flags = ["-I", "-S", "-X", "utf8"]
    return {
        "Image": f"{_IMAGE}:empty",
        "Cmd": [python, *flags, "-c", _PROGRAM, f"{_HOME}/agent.pyz", json.dumps(settings)],
        "Env": [f"LD_LIBRARY_PATH={':'.join(libraries)}"],
        "WorkingDir": _HOME,
        "Labels": {"skerry.deputy-of": job.container_id},
        "HostConfig": {
            "AutoRemove": True,
            "Mounts": [*mounts, {"Type": "bind", "Source": str(folder), "Target": _HOME}],
            "NetworkMode": "host" if job.host_network else f"container:{job.container_id}",
            # It sees the job's processes, and they do not see it.
            "PidMode": "host",
            "UsernsMode": "host",
            "CapAdd": ["SYS_PTRACE"],
            "SecurityOpt": ["apparmor=unconfined", "label=disable"],
        },
    }
