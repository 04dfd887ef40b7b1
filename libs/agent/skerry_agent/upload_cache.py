"""The uploads that this host has received, each in a file named after its digest.

A runner opens the uploads that it needs before it claims its attempt, so removing one from the
cache never takes it from a live attempt.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import os
import time
import weakref
from pathlib import Path

from skerry_agent import folder
from skerry_agent.protocol import Start
from skerry_agent.requests import BadRequest, Piece
from skerry_agent.shimlog import note

KEEP_SECONDS = 600.0
_READ_BYTES = 256 * 1024
# Fewer than the shim's disk threads, so that commands never wait for uploads.
_CONCURRENT_WRITES = 4


class UploadCache:
    def __init__(self, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        self._directory = directory
        self._loop = asyncio.get_running_loop()
        self._expiries: dict[str, asyncio.TimerHandle] = {}
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._writing = asyncio.Semaphore(_CONCURRENT_WRITES)
        for name in os.listdir(directory):
            unused = time.time() - (directory / name).lstat().st_mtime
            self._expire_in(name, KEEP_SECONDS - max(0.0, unused))

    def has_all(self, start: Start) -> bool:
        """Whether the start's uploads are here. Those that are count as used."""
        digests = {entry["upload"] for entry in start.get("inputs", ())} - {""}
        return not [digest for digest in digests if not self._use(digest)]

    async def write(self, piece: Piece) -> int:
        """Add the piece if it is the next one, and return how much of the upload is here."""
        # With the size in the name, a sender that has it wrong cannot spoil another's work.
        whole, partial = piece.digest, f"{piece.digest}.{piece.size}.part"
        async with self._turns.setdefault(piece.digest, asyncio.Lock()), self._writing:
            if self._use(whole):
                if (self._directory / whole).stat().st_size != piece.size:
                    raise BadRequest("size must be that of the upload with this digest.")
                return piece.size
            self._use(partial)
            try:
                return await asyncio.to_thread(_append, self._directory / partial, piece)
            finally:
                self._use(partial)
                self._use(whole)

    def _use(self, name: str) -> bool:
        """Keep the file for another while, and return whether it exists."""
        if expiry := self._expiries.pop(name, None):
            expiry.cancel()
        if not (self._directory / name).exists():
            return False
        with contextlib.suppress(OSError):
            os.utime(self._directory / name)  # For the next shim.
        self._expire_in(name, KEEP_SECONDS)
        return True

    def _expire_in(self, name: str, seconds: float) -> None:
        self._expiries[name] = self._loop.call_later(seconds, self._remove, name)

    def _remove(self, name: str) -> None:
        del self._expiries[name]
        try:
            (self._directory / name).unlink(missing_ok=True)
        except OSError as error:
            note(f"Cannot delete the upload {name}: {error}")


def _append(partial: Path, piece: Piece) -> int:
    try:
        with open(partial, "ab") as file:
            if file.tell() == piece.offset:
                file.write(piece.data)
            stored = file.tell()
        if stored >= piece.size:
            _finish(partial, piece.digest)
        return stored
    except (OSError, BadRequest):
        # On a full disk, this gives the space back to the jobs.
        partial.unlink(missing_ok=True)
        raise


def _finish(partial: Path, digest: str) -> None:
    checksum = hashlib.sha256()
    with open(partial, "rb", buffering=0) as file:
        while data := file.read(_READ_BYTES):
            checksum.update(data)
    if checksum.hexdigest() != digest:
        raise BadRequest("The upload does not match its digest, and was dropped. Send it again.")
    folder.sync(partial)
    partial.replace(partial.with_name(digest))
