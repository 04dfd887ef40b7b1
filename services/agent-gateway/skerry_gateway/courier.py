"""Taking commands to one host without keeping the caller waiting on it.

A request that is slow goes on by itself, and the caller's repeat collects its outcome.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from skerry.gateway.v1.internal_pb2 import Command, SendCommandsResponse
from skerry_agent.protocol import MAX_COMMANDS
from skerry_chassis.outages import report
from skerry_gateway.shim import Shim
from skerry_gateway.transport import cause

PATIENCE_SECONDS = 0.3
MAX_REQUESTS = 16
OUTCOME_KEPT_SECONDS = 60
SLOW = "The host has not confirmed the command yet."

# The attempt, the action, whether a stop is an abort, and a deadline.
Key = tuple[str, str | None, bool, int]
Request = asyncio.Task[SendCommandsResponse]


class Courier:
    def __init__(self, find_shim: Callable[[], Awaitable[Shim]]) -> None:
        self._find_shim = find_shim
        self._began: dict[Request, float] = {}  # Those in flight, oldest first.
        self._uncollected: dict[Key, Request] = {}

    async def send(self, commands: Sequence[Command]) -> SendCommandsResponse:
        new = [command for command in commands if _key(command) not in self._uncollected]
        for start in range(0, len(new), MAX_COMMANDS):
            if len(self._began) < MAX_REQUESTS:
                self._dispatch(new[start : start + MAX_COMMANDS])
        requests = {key: self._uncollected.get(key) for key in map(_key, commands)}
        if awaited := self._began.keys() & requests.values():
            # A host that is already late gets no more of the caller's time.
            waited = asyncio.get_running_loop().time() - next(iter(self._began.values()))
            await asyncio.wait(filter(None, awaited), timeout=max(0, PATIENCE_SECONDS - waited))
        reply = SendCommandsResponse()
        for key, request in requests.items():
            self._collect(key, request, reply)
        return reply

    def close(self) -> None:
        for request in self._began:
            request.cancel()
        self._uncollected.clear()

    def _dispatch(self, commands: Sequence[Command]) -> None:
        request = asyncio.create_task(self._deliver(commands))
        self._began[request] = asyncio.get_running_loop().time()
        self._uncollected.update(dict.fromkeys(map(_key, commands), request))
        request.add_done_callback(self._finish)

    async def _deliver(self, commands: Sequence[Command]) -> SendCommandsResponse:
        try:
            return await (await self._find_shim()).send(commands)
        except Exception as error:
            if not isinstance(error, OSError):
                report("sending commands", error)
            return SendCommandsResponse(errors={one.attempt_id: cause(error) for one in commands})

    def _collect(self, key: Key, request: Request | None, reply: SendCommandsResponse) -> None:
        attempt_id = key[0]
        if request is None or not request.done() or request.cancelled():
            reply.errors[attempt_id] = SLOW
            return
        if self._uncollected.get(key) is request:
            del self._uncollected[key]
        if attempt_id in request.result().errors:
            reply.errors[attempt_id] = request.result().errors[attempt_id]
        elif attempt_id in request.result().lacking_uploads:
            reply.lacking_uploads.append(attempt_id)

    def _finish(self, request: Request) -> None:
        del self._began[request]
        asyncio.get_running_loop().call_later(OUTCOME_KEPT_SECONDS, self._expire, request)

    def _expire(self, request: Request) -> None:
        for key in [key for key, one in self._uncollected.items() if one is request]:
            del self._uncollected[key]


def _key(command: Command) -> Key:
    return (
        command.attempt_id,
        command.WhichOneof("action"),
        command.stop.abort,
        command.deadline.ToMicroseconds(),
    )
