"""Where a container's inputs go.

They are staged under the attempt's `work` as if that were the container's root, and mounted.
"""

from __future__ import annotations

import io
import os
import posixpath
import tarfile

from skerry_agent import container_job, container_remains, job_tree
from skerry_agent.container_config import Blueprint, absolute
from skerry_agent.docker import DockerError, Engine
from skerry_agent.job_tree import JobTree, Steps
from skerry_agent.journal import Journal
from skerry_agent.shell import StartFailed

_MAX_PASSWD_BYTES = 4 * 1024 * 1024


class Layout:
    def __init__(self, engine: Engine, blueprint: Blueprint, journal: Journal) -> None:
        self.root = f"{blueprint.directory}/work"
        self._blueprint = blueprint
        paths = [entry["path"] for entry in blueprint.start["inputs"]]
        needs_home = any(path.partition("/")[0] == "~" for path in paths)
        self._home = _find_home(engine, blueprint, journal) if needs_home else "/"

    def locate(self, path: str, tree: JobTree) -> Steps:
        first, _, rest = path.partition("/")
        whole = f"{self._home}/{rest}" if first == "~" else posixpath.join(self._working_dir, path)
        place = _steps(whole)
        # These are folders in the container, though nothing is staged in them yet.
        if any(_is_within(_steps(known), place) for known in (self._working_dir, self._home)):
            tree.folder(place)
        return place

    def mounts(self, places: list[Steps]) -> list[str]:
        """Each input by itself, so that the image's files beside it stay in sight."""
        if not self._blueprint.start["working_dir"]:
            os.makedirs(self.root + self._working_dir, exist_ok=True)
            places = [*places, _steps(self._working_dir)]
        chosen: list[Steps] = []
        for place in sorted(set(places)):
            self._check(place)
            if not any(_is_within(place, outer) for outer in chosen):
                chosen.append(place)
        paths = ["/" + "/".join(place) for place in chosen]
        for path in paths:
            # The engine would follow it on the host.
            if os.path.realpath(self.root + path) != self.root + path:
                raise StartFailed(f"The input at {path!r} is a symbolic link. Send its target.")
        if not _is_root(self._blueprint.user):
            _open_to_all(self.root)
        return paths

    @property
    def _working_dir(self) -> str:
        return self._blueprint.working_dir

    def _check(self, place: Steps) -> None:
        if not place:
            raise StartFailed("An input cannot replace the container's `/`. Give another `path`.")
        for volume in self._blueprint.container["volumes"]:
            if _is_within(place, _steps(volume["path"])):
                raise StartFailed(
                    f"The input at {'/' + '/'.join(place)!r} lies in the volume at "
                    f"{volume['path']!r}, and inputs are never written to the host's folders. "
                    "Give another `path`, and copy it in `commands`."
                )


def _steps(path: str) -> Steps:
    return job_tree.split(absolute(path, "The path")[1:]) or ()


def _is_within(inner: Steps, outer: Steps) -> bool:
    return inner[: len(outer)] == outer


def _is_root(user: str) -> bool:
    return user.partition(":")[0] in ("", "0", "root")


def _open_to_all(root: str) -> None:
    """The job's user may then write. On the host, the agent's folder keeps others out."""
    for parent, folders, files in os.walk(root):
        for name in folders + files:
            if not os.path.islink(path := os.path.join(parent, name)):
                os.chmod(path, os.stat(path).st_mode | 0o666)


def _find_home(engine: Engine, blueprint: Blueprint, journal: Journal) -> str:
    """What HOME will be in the container."""
    if home := blueprint.env.get("HOME") or blueprint.image.env.get("HOME"):
        return absolute(home, "HOME")
    user = blueprint.user.partition(":")[0] or "0"
    for line in _read_passwd(engine, blueprint.image.id, journal).splitlines():
        fields = line.split(":")
        if len(fields) > 5 and user in (fields[0], fields[2]):
            return absolute(fields[5] or "/", "The user's home")
    return "/"


def _read_passwd(engine: Engine, image_id: str, journal: Journal) -> str:
    # The API reads files only from containers. This one is never started.
    reader = container_job.create(engine, journal, {"Image": image_id, "Entrypoint": ["none"]})
    try:
        with engine.open("GET", f"/containers/{reader}/archive?path=/etc/passwd") as response:
            content = io.BytesIO(response.read(_MAX_PASSWD_BYTES))
        with tarfile.open(fileobj=content) as archive:
            file = archive.extractfile("passwd")
            return file.read().decode(errors="replace") if file else ""
    except (tarfile.TarError, KeyError):
        return ""
    except DockerError as error:
        if error.status != 404:
            raise
        return ""
    finally:
        container_remains.remove(engine, reader)
