"""Calling the other gateways."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import grpc

from skerry.gateway.v1 import internal_pb2 as internal
from skerry.gateway.v1.internal_pb2_grpc import ReplicaServiceStub
from skerry_chassis import tracing
from skerry_chassis.peers import Peer
from skerry_gateway.identity.identities import Identities
from skerry_gateway.replicas.lease import Lease

if TYPE_CHECKING:
    from skerry.gateway.v1.internal_pb2_grpc import ReplicaServiceAsyncStub

T = TypeVar("T")

# A batch of commands waits this long for a gateway that hangs.
ANSWER_SECONDS = 2
UPLOAD_SECONDS = 18
LEASE_CHECK_SECONDS = 1
MOVING = "The host's gateway does not answer. Another one is about to take the host over."


class Siblings:
    def __init__(self, lease: Lease, dial: Callable[[str], Peer]) -> None:
        self.lease = lease
        self._dial = dial
        self._stubs: dict[str, ReplicaServiceAsyncStub] = {}
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._closing: set[asyncio.Task[None]] = set()
        lease.on_change(self._forget_the_gone)

    def other_holder(self, instance_id: str) -> str | None:
        holder = self.lease.holder_of(instance_id)
        return None if holder == self.lease.address else holder

    async def send_commands(
        self, address: str, commands: Sequence[internal.Command]
    ) -> internal.SendCommandsResponse:
        request, stub = internal.SendCommandsRequest(commands=commands), self._stub(address)
        with tracing.only(command.attempt_id for command in commands):
            reply = await _answer(
                stub.SendCommands(request, timeout=ANSWER_SECONDS, wait_for_ready=False)
            )
        if reply is None:
            return internal.SendCommandsResponse(errors={c.attempt_id: MOVING for c in commands})
        return reply

    async def send_upload(
        self, address: str, request: internal.SendUploadRequest
    ) -> internal.SendUploadResponse:
        call = self._stub(address).SendUpload(request, timeout=UPLOAD_SECONDS, wait_for_ready=False)
        reply = await _answer(call)
        return internal.SendUploadResponse(error=MOVING) if reply is None else reply

    async def find_attempt(
        self, request: internal.FindAttemptRequest
    ) -> list[internal.FindAttemptResponse | None]:
        """Each other gateway's answer, or None for one that gave none."""
        calls = [
            one.FindAttempt(request, timeout=ANSWER_SECONDS, wait_for_ready=False)
            for one in self._others()
        ]
        return await asyncio.gather(*map(_answer, calls))

    async def pass_policies_on(self, identities: Identities) -> None:
        """A change waits for this, so it is in force at every gateway when its call returns."""
        request = internal.AdoptPolicyRequest()
        async with contextlib.aclosing(identities.policies()) as policies:
            async for _ in policies:
                calls = [
                    one.AdoptPolicy(request, timeout=ANSWER_SECONDS, wait_for_ready=False)
                    for one in self._others()
                ]
                await asyncio.gather(*map(_answer, calls))

    async def have_gone_on_without_it(self) -> bool:
        """Whether this gateway alone has lost the database. If all have, its routes still hold."""
        if not self.lease.has_lapsed:
            return False
        request = internal.CheckLeaseRequest()
        calls = [
            self._stub(address).CheckLease(
                request, timeout=LEASE_CHECK_SECONDS, wait_for_ready=False
            )
            for address in self.lease.last_live - {self.lease.address}
        ]
        return any(one and one.is_live for one in await asyncio.gather(*map(_answer, calls)))

    def _others(self) -> "list[ReplicaServiceAsyncStub]":
        return [self._stub(address) for address in self.lease.sharing.live - {self.lease.address}]

    def _stub(self, address: str) -> "ReplicaServiceAsyncStub":
        if address not in self._stubs:
            channel = self._channels[address] = self._dial(address).channel
            self._stubs[address] = ReplicaServiceStub(channel)
        return self._stubs[address]

    def _forget_the_gone(self) -> None:
        for address in self._stubs.keys() - self.lease.sharing.live:
            del self._stubs[address]
            # Its calls have all met their deadlines by the end of this grace.
            closing = self._channels.pop(address).close(grace=UPLOAD_SECONDS + 2)
            self._closing.add(task := asyncio.create_task(closing))
            task.add_done_callback(self._closing.discard)


async def _answer(call: Awaitable[T]) -> T | None:
    with contextlib.suppress(grpc.aio.AioRpcError):
        return await call
    return None
