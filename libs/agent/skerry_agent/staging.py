"""Putting an attempt's inputs in place, in a child of the runner, which stays free for orders."""

from __future__ import annotations

import contextlib
import errno
import os
import select
import shutil
import signal
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn

from skerry_agent import cloning, job_tree, protocol, shell
from skerry_agent.job_tree import JobTree, Steps
from skerry_agent.journal import shorten
from skerry_agent.shell import StartFailed
from skerry_agent.shimlog import note
from skerry_agent.unpacking import Archive

_DIED = (
    "The process that put the job's files in place died. "
    "Check the agent's log and whether the host ran out of memory, and run it again."
)


class Stager:
    def __init__(self, start: protocol.Start, directory: Path, cache: Path) -> None:
        self._start = start
        self._directory = directory
        digests = {entry["upload"] for entry in start["inputs"]} - {""}
        # Held open from now on, so that the cache may drop them.
        self._uploads = {digest: (cache / digest).open("rb") for digest in digests}
        self._complaints, self._complaints_inlet = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def begin(self, private: Iterable[int]) -> int:
        """Fork the child and return its pid. It does not keep the `private` descriptors."""
        try:
            if (pid := os.fork()) == 0:
                self._be_child(private)
        except OSError as error:
            raise StartFailed(
                f"Could not start a process to put the job's files in place: {error.strerror}. "
                "Check the host's memory and its limit on processes."
            ) from None
        finally:
            for upload in self._uploads.values():
                upload.close()
            os.close(self._complaints_inlet)
        return pid

    def conclude(self, exit_code: int | None) -> None:
        """With the child gone, raise StartFailed unless all is in place."""
        complaint = os.read(self._complaints, select.PIPE_BUF).decode(errors="replace")
        os.close(self._complaints)
        if exit_code != 0:
            raise StartFailed(complaint or _DIED)

    def _be_child(self, private: Iterable[int]) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            for descriptor in private:
                os.close(descriptor)
            os.setsid()
            self._place_all()
            os._exit(0)
        except StartFailed as failure:
            os.write(self._complaints_inlet, shorten(str(failure)).encode(errors="replace"))
        except BaseException as error:
            note(f"Staging the inputs of {self._directory.name} failed.", error)
        finally:
            os._exit(1)

    def _place_all(self) -> None:
        working_dir = shell.make_working_dir(self._start, self._directory)
        for entry in self._start["inputs"]:
            try:
                with contextlib.closing(JobTree(working_dir)) as tree:
                    self._place(entry, tree)
            except (StartFailed, OSError, UnicodeError) as error:
                raise StartFailed(
                    f"Could not put {entry['path']!r} in place. {_explain(error)}"
                ) from None

    def _place(self, entry: protocol.Input, tree: JobTree) -> None:
        place = job_tree.split(entry["path"])
        if place is None:
            raise StartFailed(
                "It leads out of the working directory. Give a relative `path` with no `..`."
            )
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
