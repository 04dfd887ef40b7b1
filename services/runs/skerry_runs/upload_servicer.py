"""The public UploadService, and the collection of uploads that nothing needs."""

import hashlib
import re
from datetime import timedelta

from skerry.runs.v1 import uploads_pb2 as api
from skerry.runs.v1.uploads_pb2_grpc import UploadServiceServicer
from skerry_chassis.errors import invalid
from skerry_chassis.times import utc_now
from skerry_chassis.work import Batch
from skerry_runs.upload_store import Upload, UploadStore
from skerry_spec.units import format_size

DIGEST = re.compile(r"[0-9a-f]{64}")
MAX_PIECE_BYTES = 2**20


class UploadServicer(UploadServiceServicer):
    def __init__(self, uploads: UploadStore, limit: int) -> None:
        self._uploads = uploads
        self._limit = limit

    async def GetUploadLimits(
        self, request: api.GetUploadLimitsRequest, context: object
    ) -> api.UploadLimits:
        return api.UploadLimits(max_bytes=self._limit)

    async def WriteUpload(self, request: api.WriteUploadRequest, context: object) -> api.Upload:
        self._check(request)
        upload = await self._uploads.write(
            request.project, request.digest, request.size_bytes, request.offset, request.data
        )
        if upload.stored_bytes == upload.size_bytes and not upload.ready:
            await self._verify(upload)
        return api.Upload(
            digest=upload.digest, size_bytes=upload.size_bytes, stored_bytes=upload.stored_bytes
        )

    def _check(self, request: api.WriteUploadRequest) -> None:
        if not DIGEST.fullmatch(request.digest):
            raise invalid("digest", "must be the archive's SHA-256, as 64 lowercase hex digits")
        if request.size_bytes <= 0:
            raise invalid("size_bytes", "must be the size of the whole archive")
        if request.size_bytes > self._limit:
            raise invalid(
                "size_bytes",
                f"is over the limit of {format_size(self._limit / 2**30)}; leave files out with "
                ".skerryignore, or raise `upload_limit` in the server's config.yml",
            )
        if len(request.data) > MAX_PIECE_BYTES:
            raise invalid("data", "is over the limit of 1 MiB; send it in smaller pieces")
        if not 0 <= request.offset <= request.size_bytes - len(request.data):
            raise invalid("offset", "puts the piece outside the archive; use `stored_bytes`")

    async def _verify(self, upload: Upload) -> None:
        digest, offset = hashlib.sha256(), 0
        while piece := await self._uploads.read(upload, offset):
            digest.update(piece)
            offset += len(piece)
        if digest.hexdigest() != upload.digest:
            await self._uploads.drop(upload)
            raise invalid("digest", "does not match the archive, which was dropped; send it again")
        await self._uploads.mark_ready(upload)


async def collect_uploads(uploads: UploadStore, retention: timedelta, batch: Batch) -> None:
    cutoff = utc_now() - retention
    kept = await uploads.drop_unused(batch.keys, cutoff)
    for item in batch.items:
        if use_time := kept.get(item.key):
            # One that is old and still kept is needed by an active run.
            item.revisit((use_time - cutoff if use_time > cutoff else retention).total_seconds())
