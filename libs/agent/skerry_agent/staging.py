"""Putting an attempt's inputs in place."""

from __future__ import annotations

import contextlib
import errno
import shutil
from collections.abc import Callable
from pathlib import Path

from skerry_agent import cloning, job_tree, protocol, shell
from skerry_agent.job_tree import JobTree, Steps
from skerry_agent.shell import StartFailed
from skerry_agent.unpacking import Archive


class Stager:
    def __init__(self, start: protocol.Start, directory: Path, cache: Path) -> None:
        self._start = start
        self._directory = directory
        digests = {entry["upload"] for entry in start["inputs"]} - {""}
        # Held open from now on, so that the cache may drop them.
        self._uploads = {digest: (cache / digest).open("rb") for digest in digests}

    def descriptors(self) -> list[int]:
        return [upload.fileno() for upload in self._uploads.values()]

    def close(self) -> None:
        for upload in self._uploads.values():
            upload.close()

    def place_in_working_dir(self) -> list[Steps]:
        return self.place_all(shell.make_working_dir(self._start, self._directory), _locate)

    def place_all(self, root: str, locate: Callable[[str, JobTree], Steps]) -> list[Steps]:
        """Return where each input went."""
        places = []
        for entry in self._start["inputs"]:
            try:
                with contextlib.closing(JobTree(root)) as tree:
                    places.append(self._place(entry, tree, locate(entry["path"], tree)))
            except (StartFailed, OSError, UnicodeError) as error:
                raise StartFailed(
                    f"Could not put {entry['path']!r} in place. {_explain(error)}"
                ) from None
        return places

    def _place(self, entry: protocol.Input, tree: JobTree, place: Steps) -> Steps:
        if entry["upload"]:
            limit = self._start.get("unpack_limit_bytes", protocol.DEFAULT_UNPACK_LIMIT_BYTES)
            archive = Archive(self._uploads[entry["upload"]], limit)
            if not archive.is_folder and (entry["path"].endswith("/") or tree.is_folder(place)):
                place = (*place, archive.name)
            if _may_write(entry, tree, place):
                archive.unpack(tree, place)
        elif _may_write(entry, tree, place):
            # Elsewhere first, so that a failed clone leaves nothing in a lasting working_dir.
            clone = self._directory / "clone"
            try:
                cloning.clone(entry, self._start["env"], clone)
                tree.move_in(str(clone), place)
            finally:
                shutil.rmtree(clone, ignore_errors=True)
        return place


def _locate(path: str, _: JobTree) -> Steps:
    if (place := job_tree.split(path)) is None:
        raise StartFailed(
            "It leads out of the working directory. Give a relative `path` with no `..`."
        )
    return place


def _may_write(entry: protocol.Input, tree: JobTree, place: Steps) -> bool:
    if entry["if_exists"] == "replace" or not tree.is_occupied(place):
        return True
    if entry["if_exists"] == "skip":
        return False
    raise StartFailed(
        "There is something there already. "
        "Empty it, give another `path`, or set `if_exists: skip` to use it as it is."
    )


def _explain(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return "It is not valid text. Give another `path`."
    if not isinstance(error, OSError):
        return str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The host's disk is full. Free some space there, or send less."
    return f"{error.strerror}. Check the path, and that the agent's user may write there."
