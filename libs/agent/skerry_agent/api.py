"""The shim's endpoints."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import socket
from http import HTTPStatus
from pathlib import Path

from skerry_agent import clock, output, protocol, requests, wire
from skerry_agent.attempt import Attempt
from skerry_agent.events import EventStreams
from skerry_agent.roster import LacksUploads, Roster
from skerry_agent.sampler import Sampler
from skerry_agent.shimlog import note
from skerry_agent.survey import Survey

_COMMAND_SECONDS = 20
_JSON = "application/json"


def _encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


class Api:
    def __init__(self, survey: Survey, roster: Roster, events: EventStreams, contact: Path) -> None:
        self._contact = contact
        self._survey = survey
        self._roster = roster
        self._events = events
        self._sampler = Sampler()

    async def serve(self, peer: socket.socket) -> None:
        connection = wire.Connection(peer)
        with peer, contextlib.suppress(EOFError, ConnectionError):
            try:
                while await self._serve_request(connection):
                    # A client that never pauses must not keep the others waiting.
                    await asyncio.sleep(0)
            except wire.Unreadable as error:
                await connection.reply(error.status, _JSON, [_encode({"error": str(error)})])

    async def _serve_request(self, connection: wire.Connection) -> bool:
        request = await connection.read_request()
        if (request.method, request.path) == ("GET", protocol.EVENTS_PATH):
            await self._stream_events(connection)
            return False
        try:
            status, content_type, parts = await self._answer(request)
        except requests.BadRequest as error:
            status, content_type, parts = _refusal(HTTPStatus.BAD_REQUEST, str(error))
        except Exception as error:
            note(f"{request.method} {request.path} failed.", error)
            status, content_type, parts = _refusal(
                HTTPStatus.INTERNAL_SERVER_ERROR, f"The agent failed: {error}. Try again."
            )
        await connection.reply(status, content_type, parts)
        return request.keep_alive

    async def _answer(self, request: wire.Request) -> tuple[HTTPStatus, str, list[bytes]]:
        with contextlib.suppress(OSError):  # The gateway pings only when it has nothing to ask.
            os.utime(self._contact)
        route = (request.method, request.path)
        if route == ("POST", protocol.LOGS_PATH):
            parts = self._read_logs(requests.parse_logs(request.body))
            return HTTPStatus.OK, "application/octet-stream", parts
        if route == ("POST", protocol.UPLOADS_PATH):
            return await self._store(requests.parse_piece(request.query, request.body))
        reply: object = {}
        if route == ("GET", protocol.HOST_PATH):
            reply = await self._survey.facts()
        elif route == ("POST", protocol.COMMANDS_PATH):
            reply = await self._apply(requests.parse_commands(request.body))
        elif route == ("POST", protocol.SAMPLES_PATH):
            interval = requests.parse_samples(request.body)["interval_ms"] / 1000
            reply = await self._sampler.take(list(self._roster.attempts.values()), interval)
        elif route == ("POST", protocol.FORGET_PATH):
            await self._roster.forget(requests.parse_forget(request.body)["attempt_ids"])
        else:
            return _refusal(HTTPStatus.NOT_FOUND, f"There is no {request.method} {request.path}.")
        return HTTPStatus.OK, _JSON, [_encode(reply)]

    async def _apply(self, commands: protocol.Commands) -> protocol.CommandsReply:
        anchor = clock.anchor_at(commands["now_us"])
        self._roster.age_tombstones(commands["now_us"])
        for attempt_id in self._roster.attempts.keys() & commands.get("releases", []):
            self._roster.attempts[attempt_id].release()
        # Stops first, so that an attempt that is in both lists never starts.
        steps = [(s["attempt_id"], self._roster.stop(s, anchor)) for s in commands["stops"]]
        steps += [(s["attempt_id"], self._roster.start(s, anchor)) for s in commands["starts"]]
        tasks = {asyncio.create_task(step): attempt_id for attempt_id, step in steps}
        if tasks:
            await asyncio.wait(tasks, timeout=_COMMAND_SECONDS)
        errors, lacking = {}, []
        for task, attempt_id in tasks.items():
            if task.cancel():
                errors[attempt_id] = "The host is too slow to record the command. Try again."
            elif isinstance(task.exception(), LacksUploads):
                lacking.append(attempt_id)
            elif (error := task.exception()) is not None:
                reason = getattr(error, "strerror", None) or error
                errors[attempt_id] = f"The host could not record the command: {reason}."
                unforeseen = None if isinstance(error, OSError) else error
                note(f"{attempt_id}: {errors[attempt_id]}", unforeseen)
        for order in commands.get("deadlines", []):
            attempt = self._roster.attempts.get(order["attempt_id"])
            if attempt and not attempt.move_deadline(order["deadline_us"]):
                errors[attempt.id] = "The host has yet to reach the job's runner."
        return {"errors": errors, "lacking_uploads": lacking}

    async def _store(self, piece: requests.Piece) -> tuple[HTTPStatus, str, list[bytes]]:
        try:
            reply: protocol.UploadReply = {"stored": await self._roster.uploads.write(piece)}
        except OSError as error:
            message = f"The host could not store an upload: {error.strerror}. Check its disk."
            note(message)
            return _refusal(HTTPStatus.INSUFFICIENT_STORAGE, message)
        return HTTPStatus.OK, _JSON, [_encode(reply)]

    def _read_logs(self, request: protocol.LogsRequest) -> list[bytes]:
        reads = [
            (attempt, read["offset"])
            for read in request["reads"]
            if (attempt := self._roster.attempts.get(read["attempt_id"])) is not None
        ]
        for attempt, offset in reads:
            self._acknowledge(attempt, offset)
        budget = min(request["max_bytes"], protocol.MAX_LOG_REPLY_BYTES)
        shares = output.fair_shares([a.log.available(offset) for a, offset in reads], budget)

        index: list[protocol.LogPiece] = []
        parts = []
        for (attempt, offset), share in zip(reads, shares):
            try:
                piece = attempt.log.read(offset, share)
            except OSError as error:
                note(f"Cannot read the output of {attempt.id}: {error}")
                continue
            if piece is not None:
                offset, data = piece
                index.append({"attempt_id": attempt.id, "offset": offset, "length": len(data)})
                parts.append(data)
                offset += len(data)
            if share and offset < attempt.log.size:
                self._events.note_change(attempt.id)
        return [_encode(index), *parts]

    def _acknowledge(self, attempt: Attempt, offset: int) -> None:
        before = (attempt.log.size, attempt.log.acked)
        attempt.log.measure()
        attempt.log.acknowledge(offset)
        attempt.watch_output()
        if (attempt.log.size, attempt.log.acked) != before:
            self._events.note_change(attempt.id)

    async def _stream_events(self, connection: wire.Connection) -> None:
        await connection.begin_chunks("application/x-ndjson")
        tasks = [
            asyncio.create_task(self._events.stream(self._roster.attempts, connection.send_chunk)),
            asyncio.create_task(connection.wait_until_closed()),
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            for outcome in await asyncio.gather(*tasks, return_exceptions=True):
                if isinstance(outcome, Exception) and not isinstance(outcome, ConnectionError):
                    note("An event stream failed.", outcome)


def _refusal(status: HTTPStatus, message: str) -> tuple[HTTPStatus, str, list[bytes]]:
    refusal: protocol.Refusal = {"error": message}
    return status, _JSON, [_encode(refusal)]
