"""Copying uploads to the hosts that lack them, apart from dispatch so as not to delay that."""

from functools import partial
from typing import TYPE_CHECKING

from skerry.gateway.v1.internal_pb2 import SendUploadRequest
from skerry_chassis import tracing
from skerry_chassis.database import Database
from skerry_chassis.work import Batch
from skerry_runs import progress, store
from skerry_runs.launch import uploads_of
from skerry_runs.model import Queue, Status, Task
from skerry_runs.specs import Specs
from skerry_runs.upload_store import Upload, UploadStore

if TYPE_CHECKING:
    from skerry.gateway.v1.internal_pb2_grpc import HostServiceAsyncStub

AT_ONCE = 4
_GONE = "An upload that it needs is no longer on the server. Apply the file again."


class Transfers:
    def __init__(
        self,
        database: Database,
        specs: Specs,
        uploads: UploadStore,
        gateway: "HostServiceAsyncStub",
    ) -> None:
        self._database = database
        self._specs = specs
        self._uploads = uploads
        self._gateway = gateway

    async def transfer(self, batch: Batch) -> None:
        (item,) = batch.items
        (task,) = await store.tasks_of_attempts(self._database, batch.keys)
        if task.attempt.status is not Status.PROVISIONING:
            return
        digests = uploads_of((await self._specs.of_attempts([task]))[task.attempt.id])
        uploads = await self._uploads.use(task.run.project, digests)
        if len(uploads) < len(digests):
            await store.advance(
                self._database, batch.keys, partial(progress.cannot_start, why=_GONE)
            )
            return
        tracing.follow([(task.attempt.id, task.run.trace)])
        for upload in uploads.values():
            with tracing.only(()):  # It takes a call for each chunk.
                error = await self._send(task, upload)
            if error:
                item.retry()
                stuck = partial(progress.host_not_reached, error=error)
                await store.advance(self._database, batch.keys, stuck)
                return
        async with batch.transaction() as tx:
            tx.wake(Queue.DISPATCH, item.key)

    async def _send(self, task: Task, upload: Upload) -> str:
        """Returns why the host does not have it all, or nothing."""
        request = SendUploadRequest(
            instance_id=task.attempt.instance_id or "",
            digest=upload.digest,
            size_bytes=upload.size_bytes,
        )
        while True:
            reply = await self._gateway.SendUpload(request)
            if reply.error or reply.stored_bytes >= upload.size_bytes:
                return reply.error
            if request.data and reply.stored_bytes == request.offset:
                return "It does not take the upload."
            request.offset = reply.stored_bytes
            request.data = await self._uploads.read(upload, request.offset)
            if not request.data:
                return _GONE
