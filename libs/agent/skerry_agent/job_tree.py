"""Writing in a job's working directory, and nowhere else.

Every folder is opened from its parent's descriptor, without following symbolic links, and every
file is a new one. So no link, whenever it was made, can lead a write astray.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from skerry_agent.shell import StartFailed

# A path from the working directory. None of its names is empty, `.` or `..`.
Steps = tuple[str, ...]

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_COPY_BYTES = 256 * 1024


def split(path: str) -> Steps | None:
    """None if the path could lead out of the folder that it starts at."""
    steps = tuple(name for name in path.split("/") if name not in ("", "."))
    return None if path.startswith("/") or ".." in steps or "\0" in path else steps


def show(steps: Steps) -> str:
    return repr("/".join(steps) or ".")


class JobTree:
    def __init__(self, working_dir: str) -> None:
        self.folders_made = 0
        self._root = os.open(working_dir, os.O_RDONLY | os.O_DIRECTORY)
        # The folder opened last, which is where most of an archive's next members go.
        self._steps: Steps = ()
        self._descriptor = os.dup(self._root)

    def close(self) -> None:
        os.close(self._root)
        os.close(self._descriptor)

    def is_folder(self, steps: Steps) -> bool:
        return stat.S_ISDIR(self._mode(steps))

    def is_occupied(self, steps: Steps) -> bool:
        """Whether there is anything at the path, other than an empty folder."""
        if self.is_folder(steps):
            return bool(os.listdir(self.folder(steps)))
        return self._mode(steps) != 0

    def folder(self, steps: Steps) -> int:
        """Make the folder if it is missing. The descriptor is good until the next call."""
        if steps[: len(self._steps)] != self._steps:
            self._move_to((), os.dup(self._root))
        for name in steps[len(self._steps) :]:
            self._move_to((*self._steps, name), self._descend(name))
        return self._descriptor

    def write_file(self, steps: Steps, content: Iterable[bytes], mode: int) -> None:
        def create(name: str, parent: int) -> None:
            permissions = 0o755 if mode & stat.S_IXUSR else 0o644
            with open(os.open(name, _NEW_FILE, permissions, dir_fd=parent), "wb") as file:
                file.writelines(content)

        self._put(steps, create)

    def write_symlink(self, steps: Steps, target: str) -> None:
        self._put(steps, lambda name, parent: os.symlink(target, name, dir_fd=parent))

    def write_hard_link(self, steps: Steps, original: Steps) -> None:
        source = os.dup(self.folder(original[:-1]))

        def create(name: str, parent: int) -> None:
            os.link(original[-1], name, src_dir_fd=source, dst_dir_fd=parent, follow_symlinks=False)

        try:
            self._put(steps, create)
        finally:
            os.close(source)

    def move_in(self, source: str, steps: Steps) -> None:
        """Merge a folder's content into `steps`. What has to be copied stays behind too."""
        pending = [(source, steps)]
        while pending:
            source, steps = pending.pop()
            self.folder(steps)
            for name in os.listdir(source):
                path, place = os.path.join(source, name), (*steps, name)
                mode = os.lstat(path).st_mode
                if self._mode(place) == 0:
                    with contextlib.suppress(OSError):  # Such as between file systems.
                        os.rename(path, name, dst_dir_fd=self.folder(steps))
                        continue
                if stat.S_ISDIR(mode):
                    pending.append((path, place))
                elif stat.S_ISLNK(mode):
                    self.write_symlink(place, os.readlink(path))
                elif stat.S_ISREG(mode):
                    with open(path, "rb") as file:
                        self.write_file(place, chunks(file), mode)

    def _put(self, steps: Steps, create: Callable[[str, int], None]) -> None:
        if self.is_folder(steps):
            raise StartFailed(
                f"{show(steps)} is a folder, and a file cannot replace it. Give another `path`."
            )
        # Under another name first: jobs that share the folder must never see half a file.
        parent, draft = self.folder(steps[:-1]), f".skerry-{os.urandom(8).hex()}"
        try:
            create(draft, parent)
            os.rename(draft, steps[-1], src_dir_fd=parent, dst_dir_fd=parent)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=parent)

    def _mode(self, steps: Steps) -> int:
        """0 if there is nothing. Makes the folders that lead there."""
        if not steps:
            return stat.S_IFDIR
        try:
            return os.lstat(steps[-1], dir_fd=self.folder(steps[:-1])).st_mode
        except FileNotFoundError:
            return 0

    def _descend(self, name: str) -> int:
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, 0o755, dir_fd=self._descriptor)
            self.folders_made += 1
        mode = os.lstat(name, dir_fd=self._descriptor).st_mode
        if not stat.S_ISDIR(mode):
            what = "symbolic link, and inputs are never written through one"
            raise StartFailed(
                f"{show((*self._steps, name))} is a "
                f"{what if stat.S_ISLNK(mode) else 'file, where a folder is needed'}. "
                "Remove it, or give another `path`."
            )
        return os.open(name, _FOLDER, dir_fd=self._descriptor)

    def _move_to(self, steps: Steps, descriptor: int) -> None:
        os.close(self._descriptor)
        self._steps, self._descriptor = steps, descriptor


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    while data := file.read(_COPY_BYTES):
        yield data
