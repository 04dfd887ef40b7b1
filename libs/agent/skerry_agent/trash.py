"""Deleting folders: they are renamed out of the way at once, and emptied in the background."""

from __future__ import annotations

import contextlib
import os
import stat
import threading
from pathlib import Path

from skerry_agent.shimlog import note

_DRAFT = "draft"


class Trash:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._has_work = threading.Event()
        self._has_work.set()
        threading.Thread(target=self._empty_forever, daemon=True).start()

    def discard(self, path: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._take(str(path))
        self._has_work.set()

    def draft(self) -> Path:
        """A free path at which to build a folder that must appear whole or not at all."""
        path = self._directory / _DRAFT
        if path.exists():
            self.discard(path)
        return path

    def _take(self, path: str) -> str:
        # Moving a folder changes its "..", which takes write permission.
        if stat.S_ISDIR(os.lstat(path).st_mode):
            with contextlib.suppress(OSError):
                os.chmod(path, 0o700)
        taken = f"{self._directory}/{os.urandom(8).hex()}"
        os.rename(path, taken)
        return taken

    def _empty_forever(self) -> None:
        while self._has_work.wait():
            self._has_work.clear()
            with contextlib.suppress(OSError):
                names = os.listdir(self._directory)
                self._delete([f"{self._directory}/{name}" for name in names if name != _DRAFT])

    def _delete(self, pending: list[str]) -> None:
        while pending:
            path = pending.pop()
            try:
                if stat.S_ISDIR(os.lstat(path).st_mode):
                    self._flatten(path, pending)
                    os.rmdir(path)
                else:
                    os.unlink(path)
            except OSError as error:
                note(f"Cannot delete {path}: {error}")

    def _flatten(self, path: str, pending: list[str]) -> None:
        """Delete the files, and move the folders to the top.

        So depth is no limit, and a mount point, which cannot be moved, is never entered.
        """
        with os.scandir(path) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    if not entry.is_dir(follow_symlinks=False):
                        os.unlink(entry.path)
                    elif not os.path.ismount(entry.path):
                        pending.append(self._take(entry.path))
