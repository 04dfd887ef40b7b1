"""The internal service through which one gateway reaches what another holds."""

from collections.abc import Awaitable, Callable

from skerry.gateway.v1 import internal_pb2 as internal
from skerry.gateway.v1.internal_pb2_grpc import ReplicaServiceServicer
from skerry_gateway.host_servicer import HostServicer
from skerry_gateway.links import Links
from skerry_gateway.replicas.entrances import find_here
from skerry_gateway.replicas.lease import Lease


class ReplicaServicer(ReplicaServiceServicer):
    def __init__(
        self, links: Links, lease: Lease, adopt_policy: Callable[[], Awaitable[None]]
    ) -> None:
        self._links = links
        self._lease = lease
        self._own_hosts = HostServicer(links, links.outlets)
        self._adopt_policy = adopt_policy

    async def SendCommands(
        self, request: internal.SendCommandsRequest, context: object
    ) -> internal.SendCommandsResponse:
        return await self._own_hosts.SendCommands(request, context)

    async def SendUpload(
        self, request: internal.SendUploadRequest, context: object
    ) -> internal.SendUploadResponse:
        return await self._own_hosts.SendUpload(request, context)

    async def FindAttempt(
        self, request: internal.FindAttemptRequest, context: object
    ) -> internal.FindAttemptResponse:
        return find_here(self._links, request.job)

    async def AdoptPolicy(
        self, request: internal.AdoptPolicyRequest, context: object
    ) -> internal.AdoptPolicyResponse:
        await self._adopt_policy()
        return internal.AdoptPolicyResponse()

    async def CheckLease(
        self, request: internal.CheckLeaseRequest, context: object
    ) -> internal.CheckLeaseResponse:
        return internal.CheckLeaseResponse(is_live=self._lease.is_live)
