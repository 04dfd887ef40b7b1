"""Sending a spec's local inputs to the server, less what it has already."""

import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from skerry import archive, selection
from skerry.connection import Connection
from skerry.errors import SkerryError
from skerry.inputs import LocalInput, Progress, Stage
from skerry.runs.v1.uploads_pb2 import GetUploadLimitsRequest, WriteUploadRequest
from skerry.runs.v1.uploads_pb2_grpc import UploadServiceStub
from skerry.selection import Member

_PIECE_BYTES = 1024 * 1024
_MOST_SETBACKS = 10


class Uploader:
    def __init__(
        self, connection: Connection, project: str, progress: Callable[[Progress], None] | None
    ) -> None:
        self._connection = connection
        self._project = project
        self._progress = progress

    def send_all(self, inputs: list[LocalInput], base: Path) -> None:
        """Set `upload` in each input's entry. Nothing is packed until all have been sized."""
        max_bytes = self._connection.call(
            lambda channel: UploadServiceStub(channel).GetUploadLimits,
            GetUploadLimitsRequest(project=self._project),
        ).max_bytes
        selections = [selection.select(local, base, max_bytes) for local in inputs]
        for local, members in zip(inputs, selections, strict=True):
            try:
                local.entry.upload = self._send(local, members, max_bytes)
            except OSError as error:
                raise local.refusal(
                    f"it cannot be packed in a temporary file ({error.strerror}). "
                    "Free some space, or set TMPDIR to another folder."
                ) from None

    def _send(self, local: LocalInput, members: list[Member], max_bytes: int) -> str:
        with tempfile.TemporaryFile() as spool:
            self._pack(local, members, spool)
            size = spool.tell()
            # What does not compress grows a little.
            if size > max_bytes:
                raise local.refusal(selection.describe_excess(members, max_bytes))
            spool.seek(0)
            digest = hashlib.file_digest(spool, "sha256").hexdigest()
            request = WriteUploadRequest(project=self._project, digest=digest, size_bytes=size)
            self._transfer(local, spool, request)
        return digest

    def _pack(self, local: LocalInput, members: list[Member], spool: IO[bytes]) -> None:
        total, done = sum(member.size for member in members), 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            self._report(local, "packing", done, total)

        advance(0)
        archive.pack(local, members, spool, advance)

    def _transfer(self, local: LocalInput, spool: IO[bytes], request: WriteUploadRequest) -> None:
        size, stored, setbacks = request.size_bytes, self._write(request), 0
        if stored == size:
            return self._report(local, "skipped", size, size)
        while stored < size:
            self._report(local, "uploading", stored, size)
            spool.seek(stored)
            request.offset, request.data = stored, spool.read(_PIECE_BYTES)
            stored = self._write(request)
            setbacks += stored <= request.offset
            if setbacks > _MOST_SETBACKS:
                raise SkerryError(
                    f"The server keeps dropping the upload of {local.entry.local_path!r}. "
                    "Check `skerry status`, and try again."
                )
        return self._report(local, "done", size, size)

    def _write(self, request: WriteUploadRequest) -> int:
        return self._connection.call(
            lambda channel: UploadServiceStub(channel).WriteUpload,
            request,
            self._connection.patience_of_streams(),
        ).stored_bytes

    def _report(self, local: LocalInput, stage: Stage, done: int, total: int) -> None:
        if self._progress is not None:
            self._progress(Progress(local.entry.local_path, stage, done, total))
