"""The shim's protocol, in the gateway's own messages."""

import contextlib
import json
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from skerry.common.v1.internal_pb2 import Readings
from skerry.gateway.v1.internal_pb2 import (
    AttemptLabels,
    AttemptReport,
    Command,
    HostFacts,
    LogPiece,
    SendCommandsResponse,
    SendUploadRequest,
)
from skerry_chassis.ids import is_id
from skerry_gateway import shim_messages
from skerry_gateway.shim_http import OpenSocket, ShimHttp
from skerry_gateway.transport import printable

# A new shim answers once it has looked for GPUs and Docker.
FACTS_SECONDS = 60


@dataclass(frozen=True)
class Entry:
    """What the host's journal has on one attempt."""

    report: AttemptReport
    log_size: int
    log_acked: int
    running_as: AttemptLabels | None


@dataclass(frozen=True)
class News:
    entries: list[Entry]
    facts: HostFacts | None


class Shim:
    def __init__(self, instance_id: str, open_socket: OpenSocket, env: Mapping[str, str]) -> None:
        self._env = env
        self.instance_id = instance_id
        self._http = ShimHttp(open_socket)

    def close(self) -> None:
        self._http.close()

    @property
    def seconds_since_answer(self) -> float:
        return time.monotonic() - self._http.answer_time

    async def facts(self) -> HostFacts:
        return shim_messages.facts(
            json.loads(await self._http.call("/v1/host", None, FACTS_SECONDS))
        )

    async def ping(self) -> None:
        await self._http.call("/v1/host")

    async def sample(self, interval_seconds: float) -> Readings:
        request = {"interval_ms": round(interval_seconds * 1000)}
        samples = json.loads(await self._http.call("/v1/samples", request, FACTS_SECONDS))
        own = [one for one in samples if is_id(one["attempt_id"])]
        return shim_messages.readings(own, self.instance_id, interval_seconds)

    async def send(self, commands: Sequence[Command]) -> SendCommandsResponse:
        request = {
            "now_us": time.time_ns() // 1000,
            "starts": [
                shim_messages.start(command, self._env)
                for command in commands
                if command.HasField("start")
            ],
            "stops": [
                {"attempt_id": command.attempt_id, "abort": command.stop.abort}
                for command in commands
                if command.HasField("stop")
            ],
            "releases": [command.attempt_id for command in commands if command.release],
            "deadlines": [
                {"attempt_id": command.attempt_id, "deadline_us": command.deadline.ToMicroseconds()}
                for command in commands
                if command.HasField("deadline")
            ],
        }
        reply = json.loads(await self._http.call("/v1/commands", request))
        return SendCommandsResponse(
            errors={attempt_id: printable(error) for attempt_id, error in reply["errors"].items()},
            lacking_uploads=reply["lacking_uploads"],
        )

    async def send_upload(self, piece: SendUploadRequest) -> int:
        """Returns how much of the upload the host has."""
        query = urlencode(
            {"digest": piece.digest, "size": piece.size_bytes, "offset": piece.offset}
        )
        return int(json.loads(await self._http.call(f"/v1/uploads?{query}", piece.data))["stored"])

    async def news(self) -> AsyncGenerator[News]:
        """The whole journal, and then each change to it or to the host."""
        async with contextlib.aclosing(self._http.lines("/v1/events")) as lines:
            async for line in lines:
                told = json.loads(line)
                yield News(
                    [self._entry(one) for one in told["attempts"] if is_id(one["attempt_id"])],
                    shim_messages.facts(told["host"]) if told.get("host") else None,
                )

    async def read_logs(self, offsets: Mapping[str, int], max_bytes: int) -> list[LogPiece]:
        """Asking at an offset tells the host that all before it is stored."""
        reads = [{"attempt_id": key, "offset": offset} for key, offset in offsets.items()]
        body = await self._http.call("/v1/logs", {"max_bytes": max_bytes, "reads": reads})
        start = body.index(b"\n") + 1
        pieces = []
        for head in json.loads(body[:start]):
            data = body[start : start + head["length"]]
            start += len(data)
            if head["attempt_id"] in offsets:
                pieces.append(self.piece(head["attempt_id"], head["offset"], data))
        return pieces

    def piece(self, attempt_id: str, offset: int, data: bytes) -> LogPiece:
        return LogPiece(
            attempt_id=attempt_id, instance_id=self.instance_id, offset=offset, data=data
        )

    async def forget(self, attempt_ids: Sequence[str]) -> None:
        await self._http.call("/v1/forget", {"attempt_ids": attempt_ids})

    def _entry(self, state: Mapping[str, Any]) -> Entry:
        report = shim_messages.report(state, self.instance_id)
        labels = shim_messages.labels(state) if state["phase"] == "running" else None
        return Entry(report, state["log_size"], state["log_acked"], labels)
