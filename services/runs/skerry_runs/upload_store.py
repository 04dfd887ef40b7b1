"""Uploaded archives, as encrypted chunk rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import bindparam, delete, select, text, update

from skerry_chassis.bulk import Shape, among, insert_all
from skerry_chassis.database import Database
from skerry_chassis.ids import new_id
from skerry_chassis.sealing import Sealer
from skerry_chassis.times import utc_now
from skerry_runs.model import Queue
from skerry_runs.tables import upload_chunks, uploads

_WHOLE = Shape("open", uploads, tuple(uploads.c.keys()))
_OPEN = (
    insert_all(_WHOLE)
    .on_conflict_do_update(
        index_elements=["project", "digest", "size_bytes"],
        set_={"use_time": insert_all(_WHOLE).excluded.use_time},
    )
    .returning(uploads)
)
_USE = (
    update(uploads)
    .where(
        uploads.c.project == bindparam("owner"), among(uploads.c.digest, "digests"), uploads.c.ready
    )
    .values(use_time=bindparam("now"))
    .returning(uploads)
)
_CHUNK = (
    select(upload_chunks.c.end_offset, upload_chunks.c.sealed_data)
    .where(
        upload_chunks.c.upload_id == bindparam("id"),
        upload_chunks.c.end_offset > bindparam("offset"),
    )
    .order_by(upload_chunks.c.end_offset)
    .limit(1)
)
_DROP = delete(uploads).where(uploads.c.id == bindparam("key"))
_FORGET_FINISHED_USES = text("""
    DELETE FROM upload_uses USING uploads, runs
    WHERE uploads.id = ANY(CAST(:ids AS uuid[])) AND upload_uses.digest = uploads.digest
        AND runs.id = upload_uses.run_id AND runs.finish_time IS NOT NULL
""")
_DROP_UNUSED = text("""
    DELETE FROM uploads WHERE id = ANY(CAST(:ids AS uuid[])) AND use_time <= :cutoff
        AND NOT EXISTS (
            SELECT FROM upload_uses JOIN runs ON runs.id = upload_uses.run_id
            WHERE upload_uses.digest = uploads.digest AND runs.project = uploads.project
        )
""")
_USE_TIMES = select(uploads.c.id, uploads.c.use_time).where(among(uploads.c.id, "ids"))


@dataclass(frozen=True)
class Upload:
    id: str
    project: str
    digest: str
    size_bytes: int
    stored_bytes: int
    ready: bool  # It is whole, and matches its digest.
    use_time: datetime


class UploadStore:
    def __init__(self, database: Database, sealer: Sealer) -> None:
        self._database = database
        self._sealer = sealer

    async def write(self, project: str, digest: str, size: int, offset: int, data: bytes) -> Upload:
        """Begin the upload if it is new, and add the piece if it is the next."""
        new = Upload(new_id(), project, digest, size, 0, False, utc_now())
        async with self._database.transaction() as tx:
            (row,) = await tx.execute(_OPEN, _WHOLE.values([vars(new)]))
            upload = Upload(*row)
            if upload.id == new.id:
                tx.wake(Queue.COLLECT, upload.id)
            if data and offset == upload.stored_bytes:
                end = offset + len(data)
                sealed = self._sealer.seal(data, f"{upload.id}/{end}")
                tx.insert(
                    upload_chunks,
                    [{"upload_id": upload.id, "end_offset": end, "sealed_data": sealed}],
                )
                upload = replace(upload, stored_bytes=end)
                tx.update(uploads, [vars(upload)])
        return upload

    async def mark_ready(self, upload: Upload) -> None:
        async with self._database.transaction() as tx:
            tx.update(uploads, [{"id": upload.id, "ready": True}])

    async def drop(self, upload: Upload) -> None:
        await self._database.execute(_DROP, {"key": upload.id})

    async def use(self, project: str, digests: Collection[str]) -> dict[str, Upload]:
        """The ready ones among these, by digest. Their retention starts anew."""
        if not digests:
            return {}
        values = {"owner": project, "digests": list(digests), "now": utc_now()}
        found = [Upload(*row) for row in await self._database.execute(_USE, values)]
        return {upload.digest: upload for upload in found}

    async def read(self, upload: Upload, offset: int) -> bytes:
        """From the offset to the end of its chunk. Empty at the end, or if the upload is gone."""
        for end, sealed in await self._database.execute(
            _CHUNK, {"id": upload.id, "offset": offset}
        ):
            return self._sealer.open(sealed, f"{upload.id}/{end}")[offset - end :]
        return b""

    async def drop_unused(self, ids: Sequence[str], cutoff: datetime) -> dict[str, datetime]:
        """Drop those that no active run needs, unless used after the cutoff. Returns the rest."""
        await self._database.execute(_FORGET_FINISHED_USES, {"ids": ids})
        await self._database.execute(_DROP_UNUSED, {"ids": ids, "cutoff": cutoff})
        return {row[0]: row[1] for row in await self._database.execute(_USE_TIMES, {"ids": ids})}
