"""What the engine is asked to create for a job, and what its refusals mean."""

from __future__ import annotations

import posixpath
from pathlib import Path
from typing import Any

from skerry_agent import container_init, devices, shell
from skerry_agent.docker import UNREACHABLE, DockerError
from skerry_agent.images import Image
from skerry_agent.protocol import Container, Start
from skerry_agent.shell import StartFailed

DEFAULT_WORKING_DIR = "/workflow"

_MAX_VARIABLE_BYTES = 128 * 1024
_REMEDIES = {
    "could not select device driver": (
        "Docker on this host cannot give containers NVIDIA GPUs. "
        "Install the NVIDIA Container Toolkit there, and restart Docker."
    ),
    "nvidia-container": (
        "NVIDIA's container runtime failed. Check `nvidia-smi` on the host, "
        "and that its driver is new enough for the image's CUDA."
    ),
    "unable to find user": "The image has no such user. Set `user` to one it has, or to a number.",
    "unable to find group": "The image has no such group. Change `user`.",
    "not a directory": (
        "A file is to go where the image has a folder, or the reverse. "
        "Check `working_dir` and each `path`, and end a folder's with `/`."
    ),
    "no space left": "The host's disk is full. Free some space there.",
}


class Blueprint:
    def __init__(self, start: Start, container: Container, image: Image, directory: Path) -> None:
        self.start = start
        self.container = container
        self.image = image
        self.directory = directory
        self.user = container["user"] or image.user
        fallback = DEFAULT_WORKING_DIR if start.get("inputs") else image.working_dir
        self.working_dir = absolute(start["working_dir"] or fallback, "The working directory")
        self.env = _environment(start, container)
        # Paths in the container, each of which has its staged content under `work`.
        self.input_mounts: list[str] = []
        # For ports of the container's, those on the host's loopback that lead to them.
        self.published: dict[int, int] = {}

    def with_init(self) -> dict[str, Any]:
        # NVIDIA's runtime reads its settings from the configuration.
        stored = {
            name: value
            for name, value in self.env.items()
            if name.startswith("NVIDIA_") or not container_init.can_export(name)
        }
        command = container_init.command_line(self.start.get("shell", ""), self._own_command())
        # The first process does not hear the engine's own SIGTERM, so that wait would be idle.
        stdin = {"OpenStdin": True, "StdinOnce": True, "AttachStdin": True, "StopTimeout": 1}
        return {**self._config(command, stored, engine_init=False), **stdin}

    def without_init(self) -> dict[str, Any]:
        """For an image with no /bin/sh. The engine's own init passes SIGTERM on."""
        command = self._own_command() or [self.start.get("shell", ""), container_init.SCRIPT_PATH]
        if not command[0]:
            raise StartFailed(
                "The image has no /bin/sh to run `commands` with. "
                "Set `shell` to one that it has, or use `entrypoint`."
            )
        env = {**self.env, "TINI_KILL_PROCESS_GROUP": "1"}
        return self._config(command, env, engine_init=True)

    def _own_command(self) -> list[str]:
        """Empty where there is a script. As in Docker, an entrypoint drops the image's CMD."""
        if self.start["script"]:
            return []
        entrypoint, args = self.container["entrypoint"], self.container["args"]
        if not entrypoint:
            entrypoint, args = self.image.entrypoint, args or self.image.args
        if not any(entrypoint + args):
            raise StartFailed(
                "The image has no command of its own. Set `commands` or `entrypoint`."
            )
        return entrypoint + args

    def _config(self, command: list[str], env: dict[str, str], engine_init: bool) -> dict[str, Any]:
        labels = {"attempt": self.directory.name, **(self.start.get("labels") or {})}
        return {
            "Image": self.image.id,
            "Entrypoint": command,
            "Cmd": [],
            "Env": [f"{name}={value}" for name, value in env.items()],
            "User": self.user,
            "WorkingDir": self.working_dir,
            "Labels": {f"skerry.{name}": str(value) for name, value in labels.items()},
            "Healthcheck": {"Test": ["NONE"]},
            "AttachStdout": True,
            "AttachStderr": True,
            "ExposedPorts": {port: {} for port in self._port_bindings()},
            "HostConfig": {**self._host_config(), "Init": engine_init},
        }

    def _port_bindings(self) -> dict[str, list[dict[str, str]]]:
        return {
            f"{inner}/tcp": [{"HostIp": "127.0.0.1", "HostPort": str(outer)}]
            for inner, outer in self.published.items()
        }

    def _host_config(self) -> dict[str, Any]:
        container = self.container
        mounts = [bind(self.directory / "script", container_init.SCRIPT_PATH, read_only=True)]
        mounts += [bind(f"{self.directory}/work{path}", path) for path in self.input_mounts]
        binds = []
        for volume in container["volumes"]:
            source = absolute(volume["instance_path"], "The volume's folder on the host")
            target = absolute(volume["path"], "The volume's path")
            # Only the older form makes a missing folder, and it cannot hold a colon.
            if ":" in source + target:
                mounts.append(bind(source, target))
            else:
                binds.append(f"{source}:{target}")
        return {
            "Mounts": mounts,
            "Binds": binds,
            "LogConfig": {"Type": "none"},
            "NetworkMode": "host" if container["host_network"] else "bridge",
            "PortBindings": self._port_bindings(),
            "Privileged": container["privileged"],
            "ShmSize": container["shm_bytes"],
            "NanoCpus": container["cpu_milli"] * 1_000_000,
            "Memory": container["memory_bytes"],
            "MemorySwap": container["memory_bytes"],
            **devices.host_config(self.start.get("gpus", [])),
        }


def bind(source: Path | str, target: str, read_only: bool = False) -> dict[str, Any]:
    return {"Type": "bind", "Source": str(source), "Target": target, "ReadOnly": read_only}


def absolute(path: str, what: str) -> str:
    if not path.startswith("/") or "\0" in path:
        raise StartFailed(f"{what} {path!r} is not an absolute path. Give one.")
    return posixpath.normpath("/" + path.lstrip("/"))


def explain(error: DockerError) -> str:
    if error.status == UNREACHABLE:
        return error.message
    remedies = (remedy for sign, remedy in _REMEDIES.items() if sign in error.message)
    remedy = next(remedies, "Could not start the container. Check the job's settings for it.")
    return f"{remedy} Docker said: {error.message[-600:]!r}"


def _environment(start: Start, container: Container) -> dict[str, str]:
    gpus = start.get("gpus", [])
    env = {"PYTHONUNBUFFERED": "1", **start["env"], **devices.nvidia_visibility(gpus)}
    if container["privileged"]:
        env.update(devices.visibility(gpus))
    if any(entry["url"] for entry in start.get("inputs", ())) and "GIT_CONFIG_COUNT" not in env:
        # Clones belong to the agent's user, and git distrusts another's repository.
        env.update(GIT_CONFIG_COUNT="1", GIT_CONFIG_KEY_0="safe.directory", GIT_CONFIG_VALUE_0="*")
    for name, value in shell.environment(env).items():
        if len(name) + len(value) + 2 > _MAX_VARIABLE_BYTES:
            raise StartFailed(shell.ENVIRONMENT_TOO_LARGE)
    return env
