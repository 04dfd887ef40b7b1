"""What a job runs in: its image, user, mounts and ports."""

import shlex
from collections.abc import Sequence
from typing import Final

from skerry.runs.v1.spec_pb2 import Mount, Port, RegistryAuth, RunSpec
from skerry_spec.problems import quote
from skerry_spec.validation import rules
from skerry_spec.validation.rules import Check, Violations


def image_conflicts(spec: RunSpec) -> Violations:
    for key in ("python", "nvcc") if spec.image else ():
        if getattr(spec, key):
            yield key, "chooses a default image, so it cannot go with `image`; keep only one"


def _registry_auth(path: str, auth: RegistryAuth) -> Violations:
    return rules.required(path, auth, username="me", password="${{ secrets.registry }}")


def _entrypoint(path: str, text: str) -> Violations:
    if len(text) > 4096:
        yield path, "is over 4096 characters; move the script to `commands`"
        return
    try:
        if not shlex.split(text):
            yield path, "is blank; name a program, or leave it out"
    except ValueError:
        yield path, "has a quote that is never closed, or ends with `\\`; complete it"


def _mount_path(path: str, text: str) -> Violations:
    yield from rules.absolute_path(path, text)
    if text.startswith("/") and ".." in text.split("/"):
        yield path, f"{quote(text)} contains `..`; write the path without it"


def _mounts(path: str, mounts: Sequence[Mount]) -> Violations:
    taken = set()
    for index, mount in enumerate(mounts):
        at = f"{path}[{index}]"
        yield from rules.required(at, mount, instance_path="/mnt/data", path="/data")
        yield from rules.fields(at, mount, {"instance_path": _mount_path, "path": _mount_path})
        if mount.path and mount.path.rstrip("/") in taken:
            yield f"{at}.path", f"{quote(mount.path)} is mounted twice; keep only one"
        taken.add(mount.path.rstrip("/"))


def _ports(path: str, ports: Sequence[Port]) -> Violations:
    taken = set()
    for index, port in enumerate(ports):
        at = f"{path}[{index}]"
        yield from rules.port(f"{at}.container_port", port.container_port)
        if port.HasField("local_port"):
            if port.local_port != port.container_port:
                yield from rules.port(f"{at}.local_port", port.local_port)
            if port.local_port in taken:
                remedy = f'choose another, or `"*:{port.container_port}"` for any'
                yield f"{at}.local_port", f"local port {port.local_port} is used twice; {remedy}"
            taken.add(port.local_port)


CONTAINER_CHECKS: Final[dict[str, Check]] = {
    "image": rules.matching(
        r"[A-Za-z0-9][\w.:/@-]{0,511}", "an image's name", "write one such as `python:3.12`"
    ),
    "registry_auth": _registry_auth,
    "python": rules.matching(
        r"3\.(9|1[0-4])", "a supported Python version", "write one from `3.9` to `3.14`"
    ),
    "entrypoint": _entrypoint,
    "shell": rules.matching(
        r"sh|bash|/[^\n]{1,4000}", "a shell", "write `sh`, `bash` or an absolute path"
    ),
    "user": rules.matching(
        r"\w[\w.-]{0,63}(:\w[\w.-]{0,63})?", "a user", "write `user` or `user:group`"
    ),
    "volumes": _mounts,
    "ports": _ports,
}
