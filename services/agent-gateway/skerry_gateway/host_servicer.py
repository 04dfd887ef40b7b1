"""The internal service through which runs and fleets reach hosts."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator

from skerry.common.v1.samples_pb2 import Readings
from skerry.common.v1.stream_pb2 import Ack
from skerry.gateway.v1 import internal_pb2 as internal
from skerry.gateway.v1.internal_pb2_grpc import HostServiceServicer
from skerry_gateway.links import Links
from skerry_gateway.outlets import Outlets
from skerry_gateway.transport import cause


class HostServicer(HostServiceServicer):
    def __init__(self, links: Links, outlets: Outlets) -> None:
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
        for command in request.commands:
            by_host[command.instance_id].append(command)
        reply = internal.SendCommandsResponse()
        for part in await asyncio.gather(*map(self._send, by_host, by_host.values())):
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

    def WatchHosts(
        self, request_iterator: AsyncIterator[Ack], context: object
    ) -> AsyncIterator[internal.HostReports]:
        return self._outlets.hosts.feed.serve(request_iterator)

    def WatchReadings(
        self, request_iterator: AsyncIterator[Ack], context: object
    ) -> AsyncIterator[Readings]:
        return self._outlets.readings.feed.serve(request_iterator)
