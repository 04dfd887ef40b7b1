"""The internal service through which runs and fleets reach hosts."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator

from skerry.common.v1.internal_pb2 import Ack, Readings
from skerry.gateway.v1 import internal_pb2 as internal
from skerry.gateway.v1.internal_pb2_grpc import HostServiceServicer
from skerry_gateway.links import Links
from skerry_gateway.outlets import Outlets
from skerry_gateway.replicas.siblings import Siblings
from skerry_gateway.transport import cause


class HostServicer(HostServiceServicer):
    def __init__(self, links: Links, outlets: Outlets, siblings: Siblings | None = None) -> None:
        self._siblings = siblings
        self._links = links
        self._outlets = outlets

    async def UpdateHosts(
        self, request: internal.UpdateHostsRequest, context: object
    ) -> internal.UpdateHostsResponse:
        await self._links.update(request.connect, request.disconnect, request.remove)
        return internal.UpdateHostsResponse()

    async def SendCommands(
        self, request: internal.SendCommandsRequest, context: object
    ) -> internal.SendCommandsResponse:
        by_host: dict[str, list[internal.Command]] = defaultdict(list)
        by_gateway: dict[str, list[internal.Command]] = defaultdict(list)
        for command in request.commands:
            if self._siblings and (holder := self._siblings.other_holder(command.instance_id)):
                by_gateway[holder].append(command)
            else:
                by_host[command.instance_id].append(command)
        sends = list(map(self._send, by_host, by_host.values()))
        if self._siblings:
            sends += map(self._siblings.send_commands, by_gateway, by_gateway.values())
        reply = internal.SendCommandsResponse()
        for part in await asyncio.gather(*sends):
            reply.MergeFrom(part)
        return reply

    async def _send(
        self, instance_id: str, commands: list[internal.Command]
    ) -> internal.SendCommandsResponse:
        try:
            return await self._links.link(instance_id).courier.send(commands)
        except OSError as error:
            errors = {command.attempt_id: cause(error) for command in commands}
            return internal.SendCommandsResponse(errors=errors)

    async def SendUpload(
        self, request: internal.SendUploadRequest, context: object
    ) -> internal.SendUploadResponse:
        if self._siblings and (holder := self._siblings.other_holder(request.instance_id)):
            return await self._siblings.send_upload(holder, request)
        try:
            shim = await self._links.link(request.instance_id).shim()
            return internal.SendUploadResponse(stored_bytes=await shim.send_upload(request))
        except OSError as error:
            return internal.SendUploadResponse(error=cause(error))

    def WatchAttempts(
        self, request_iterator: AsyncIterator[Ack], context: object
    ) -> AsyncIterator[internal.AttemptReports]:
        return self._outlets.attempts.feed.serve(request_iterator)

    def WatchLogs(
        self, request_iterator: AsyncIterator[Ack], context: object
    ) -> AsyncIterator[internal.LogPieces]:
        return self._outlets.logs.feed.serve(request_iterator)

    async def WatchHosts(
        self, request_iterator: AsyncIterator[Ack], context: object
    ) -> AsyncIterator[internal.HostReports]:
        async with contextlib.aclosing(self._outlets.hosts.feed.serve(request_iterator)) as batches:
            async for batch in batches:
                # What was seen of a host that has moved on must not overtake its new holder's word.
                held = [one for one in batch.hosts if self._links.holds(one.instance_id)]
                yield internal.HostReports(
                    hosts=held, attempts=batch.attempts, journals=batch.journals
                )

    def WatchReadings(
        self, request_iterator: AsyncIterator[Ack], context: object
    ) -> AsyncIterator[Readings]:
        return self._outlets.readings.feed.serve(request_iterator)
