"""Removing all that an attempt's container leaves, going by the journal alone.

The runner does this, and the shim where the runner died or the engine was away.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
from pathlib import Path
from urllib.parse import urlencode

from skerry_agent import clock, processes
from skerry_agent.container_config import bind
from skerry_agent.docker import UNREACHABLE, DockerError, Engine
from skerry_agent.journal import ContainerRecord, Journal
from skerry_agent.shimlog import note

_HOST_TOOLS = ("/usr", "/bin", "/lib", "/lib64")


def name_of(directory: Path) -> str:
    return f"skerry-{directory.name}"


def remove(engine: Engine, name: str) -> bool:
    """Kill and remove a container with its anonymous volumes. Return whether there was one."""
    try:
        engine.json("DELETE", f"/containers/{name}?force=1&v=1")
    except DockerError as error:
        if error.status != 404:
            raise
        return False
    return True


def clear(journal: Journal) -> bool:
    """Try once, and return whether nothing is left."""
    if (record := journal.container.read()) is None:
        return True
    engine = Engine(record["socket"])
    try:
        if not remove(engine, name_of(journal.directory)) and not record["is_created"]:
            # The engine may be creating it still, for a runner that is dead. Look once more.
            journal.container.write({**record, "is_created": True})
            return False
        if os.getuid() != 0:
            _delete_inputs(engine, record["image_id"], journal.directory)
            _remove_deputies(engine, journal.directory / "deputy")
    except DockerError:
        return False
    journal.container.write(None)
    return True


def end(journal: Journal) -> bool:
    """Try once to end the container, and return whether it is certain that no job runs in it."""
    if clear(journal) or (record := journal.container.read()) is None or not record["may_run"]:
        return True
    anchor = journal.anchor.read()
    if anchor is not None and anchor["boot_id"] != clock.boot_id():
        return True
    kill_directly(record)
    return has_died(record)


def has_died(record: ContainerRecord) -> bool:
    """The first process ends only after all the others in its namespace."""
    return record["process"] is not None and _first_process(record) is None


def kill_directly(record: ContainerRecord) -> None:
    """For when the engine is away. It takes root, or being the container's user."""
    if process := _first_process(record):
        processes.send([process], signal.SIGKILL)


def _first_process(record: ContainerRecord) -> processes.Process | None:
    pid, birth = record["process"] or (0, 0)
    process = processes.look_up(pid)
    return process if process and process.birth == birth and process.alive else None


def _remove_deputies(engine: Engine, folder: Path) -> None:
    """Sessions' own containers remove themselves, unless one was cut off before it started."""
    if folder.exists():
        query = urlencode({"all": 1, "filters": json.dumps({"volume": [str(folder)]})})
        for deputy in engine.json("GET", f"/containers/json?{query}"):
            remove(engine, deputy["Id"])


def _delete_inputs(engine: Engine, image_id: str, directory: Path) -> None:
    """What the job wrote among them may be another user's, which only a container can delete."""
    work, name = directory / "work", f"{name_of(directory)}-cleanup"
    if _delete(work):
        return
    # With the image's `rm` or, where it has none, the host's.
    host_tools = [bind(path, path, read_only=True) for path in _HOST_TOOLS if os.path.isdir(path)]
    for tools in ([], host_tools):
        config = {
            "Image": image_id,
            "Entrypoint": ["/bin/rm", "-rf", "/.skerry/work"],
            "User": "0",
            "WorkingDir": "/",
            "Env": ["NVIDIA_VISIBLE_DEVICES=void"],
            "HostConfig": {
                "Mounts": [bind(work, "/.skerry/work"), *tools],
                "NetworkMode": "none",
                "LogConfig": {"Type": "none"},
            },
        }
        remove(engine, name)
        try:
            engine.json("POST", f"/containers/create?name={name}", config)
            engine.json("POST", f"/containers/{name}/start")
            Engine(engine.socket_path, 600).json("POST", f"/containers/{name}/wait")
        except DockerError as error:
            if error.status == UNREACHABLE:
                raise
        remove(engine, name)
        if _delete(work):
            return
    note(f"Cannot delete what the container wrote in {work}. Delete it as root.")


def _delete(folder: Path) -> bool:
    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    return not folder.exists()
