"""The shim's protocol, in the gateway's own messages."""

import contextlib
import json
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from google.protobuf.timestamp_pb2 import Timestamp

from skerry.common.v1.resources_pb2 import CpuArch
from skerry.gateway.v1.internal_pb2 import (
    AttemptReport,
    Command,
    Exit,
    ExitCause,
    HostFacts,
    LogPiece,
    SendCommandsResponse,
    SendUploadRequest,
)
from skerry_chassis.ids import is_id
from skerry_gateway.shim_http import ShimHttp
from skerry_gateway.transport import Transport

MAX_TEXT = 600
ARCHES = {"x86": CpuArch.CPU_ARCH_X86, "arm": CpuArch.CPU_ARCH_ARM}


@dataclass(frozen=True)
class Entry:
    """What the host's journal has on one attempt."""

    report: AttemptReport
    log_size: int
    log_acked: int


class Shim:
    def __init__(self, instance_id: str, transport: Transport) -> None:
        self._instance_id = instance_id
        self._http = ShimHttp(transport)

    def close(self) -> None:
        self._http.close()

    async def facts(self) -> HostFacts:
        host = json.loads(await self._http.call("/v1/host"))
        return HostFacts(
            hostname=printable(host["hostname"]),
            cpu_arch=ARCHES.get(host["arch"], CpuArch.CPU_ARCH_UNSPECIFIED),
            cpus=host["cpus"],
            memory_bytes=host["memory_bytes"],
            docker_problem="The agent has not looked for Docker.",
        )

    async def send(self, commands: Sequence[Command]) -> SendCommandsResponse:
        request = {
            "now_us": time.time_ns() // 1000,
            "starts": [_start(command) for command in commands if command.HasField("start")],
            "stops": [
                {"attempt_id": command.attempt_id, "abort": command.stop.abort}
                for command in commands
                if command.HasField("stop")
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

    async def entries(self) -> AsyncGenerator[list[Entry]]:
        """The whole journal, and then each change to it."""
        async with contextlib.aclosing(self._http.lines("/v1/events")) as lines:
            async for line in lines:
                yield [
                    Entry(self._report(state), state["log_size"], state["log_acked"])
                    for state in json.loads(line)["attempts"]
                    if is_id(state["attempt_id"])
                ]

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
            attempt_id=attempt_id, instance_id=self._instance_id, offset=offset, data=data
        )

    async def forget(self, attempt_ids: Sequence[str]) -> None:
        await self._http.call("/v1/forget", {"attempt_ids": attempt_ids})

    def _report(self, state: Mapping[str, Any]) -> AttemptReport:
        return AttemptReport(
            attempt_id=state["attempt_id"],
            instance_id=self._instance_id,
            receive_time=_timestamp(state["received_us"]),
            start_time=_timestamp(state["started_us"]),
            exit=_exit(state) if state["phase"] == "exited" else None,
        )


def printable(text: str) -> str:
    """A host's words, made fit to store and to show."""
    return "".join(c if c.isprintable() else " " for c in text[:MAX_TEXT]).strip()


def _start(command: Command) -> dict[str, object]:
    start = command.start
    return {
        "attempt_id": command.attempt_id,
        "script": start.script,
        "env": dict(start.env),
        "working_dir": start.working_dir,
        "max_duration_ms": start.max_duration.ToMilliseconds()
        if start.HasField("max_duration")
        else None,
        "stop_duration_ms": start.stop_duration.ToMilliseconds()
        if start.HasField("stop_duration")
        else None,
        "log_limit_bytes": start.log_limit_bytes,
        "inputs": [
            {field.name: getattr(one, field.name) for field in one.DESCRIPTOR.fields}
            for one in start.inputs
        ],
        "unpack_limit_bytes": start.unpack_limit_bytes,
    }


def _exit(state: Mapping[str, Any]) -> Exit:
    return Exit(
        time=_timestamp(state["ended_us"] or time.time_ns() // 1000),
        time_estimated=state["end_estimated"] or not state["ended_us"],
        cause=ExitCause.Value(f"EXIT_CAUSE_{state['cause'].upper()}"),
        code=state["exit_code"],
        message=printable(state["message"]),
        log_size=state["log_size"],
    )


def _timestamp(micros: int | None) -> Timestamp | None:
    if micros is None:
        return None
    return Timestamp(seconds=micros // 10**6, nanos=micros % 10**6 * 1000)
