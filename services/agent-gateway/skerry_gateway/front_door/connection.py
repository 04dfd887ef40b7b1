"""One client's SSH connection: who it is, which attempt it has entered, and its channels."""

import asyncio
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import asyncssh
import structlog

from skerry.gateway.v1.gateway_pb2 import User
from skerry_chassis.outages import report
from skerry_chassis.times import utc_now
from skerry_gateway.entrances import Entrances
from skerry_gateway.front_door.channels import Forward, Relay, Shell
from skerry_gateway.front_door.job_session import ANSWER_SECONDS, JobSession, Refused
from skerry_gateway.front_door.rules import Target, is_loopback, may_enter, parse_target
from skerry_gateway.identity.identities import Identities
from skerry_gateway.running_attempts import RunningAttempt

log = structlog.get_logger()

MAX_KEYS_TRIED = 32
MAX_CHANNELS = 128
# How long channels get to deliver their last output once the job has gone.
DRAIN_SECONDS = 5
# A client that is told why on a channel leaves by itself. This is how long it gets to.
LEAVE_SECONDS = 1
POLL_SECONDS = 0.05
# The loop's clock stands still while the machine sleeps, so a long wait is taken in parts.
LONGEST_WAIT_SECONDS = 600


@dataclass(frozen=True)
class Login:
    user: User
    key: bytes
    target: Target
    # The token that the key lasts as long as, if there is one, and when that expires.
    token_id: str | None
    expire_time: datetime | None


class Connection(asyncssh.SSHServer):
    def __init__(self, identities: Identities, entrances: Entrances) -> None:
        self._identities = identities
        self._entrances = entrances
        self.login: Login | None = None
        self.writable = asyncio.Event()
        self.writable.set()
        self._offered: Login | None = None
        self._keys_tried = 0
        self._attempt: RunningAttempt | None = None
        self._decided = asyncio.Event()
        self._reason: str | None = None
        self._relays: set[Relay] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._ssh = conn
        # asyncssh ignores a full socket, and would buffer as much as a client's windows allow.
        conn.pause_writing = self.writable.clear  # type: ignore[method-assign]
        conn.resume_writing = self.writable.set  # type: ignore[method-assign]

    def connection_lost(self, exc: Exception | None) -> None:
        self._reason = self._reason or "The connection has closed."
        self._decided.set()
        self.writable.set()

    def public_key_auth_supported(self) -> bool:
        return True

    async def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        """Looks at no run, so that a stranger's failure says nothing of which exist."""
        self._offered = None
        self._keys_tried += 1
        if self._keys_tried > MAX_KEYS_TRIED:
            raise asyncssh.PermissionDenied("Too many keys were tried. Set IdentitiesOnly=yes.")
        try:
            holder = await self._identities.holder_of_key(key.public_data)
        except Exception as error:
            report("checking an SSH key", error)
            raise asyncssh.ServiceNotAvailable("Skerry cannot check keys now. Try again.") from None
        target = parse_target(username)
        if holder and target and may_enter(holder.user, target):
            lease = (holder.token_id, holder.expire_time)
            self._offered = Login(holder.user, key.public_data, target, *lease)
        return self._offered is not None

    def auth_completed(self) -> None:
        # Only now has the client shown that it holds the key which it offered last.
        self.login = self._offered

    async def visit(self) -> None:
        """Enter the job, and return once the authenticated client has gone."""
        staying, expiring = self.spawn(self._stay()), self.spawn(self._end_at_expiry())
        try:
            await self._ssh.wait_closed()
            staying.cancel()
            expiring.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=DRAIN_SECONDS)
        finally:
            for task in self._tasks:
                task.cancel()

    async def check_right(self) -> None:
        """End the connection if its user, key, token or role has gone."""
        if self.login is None or self._reason:
            return
        login, holder = self.login, await self._identities.holder_of_key(self.login.key)
        is_local = self._attempt is not None and self._attempt.is_local
        same = holder and (holder.user.name, holder.token_id) == (login.user.name, login.token_id)
        if not (holder and same and may_enter(holder.user, login.target, is_local)):
            self.end(f"Your access to {login.target} was withdrawn. Ask the project's admin.")

    async def _end_at_expiry(self) -> None:
        if self.login and (expiry := self.login.expire_time):
            while (seconds := (expiry - utc_now()).total_seconds()) > 0:
                await asyncio.sleep(min(seconds, LONGEST_WAIT_SECONDS))
            self.end("The token that registered your key has expired. Use a new token.")

    def end(self, reason: str) -> None:
        """Cut every channel off from the job, tell the client why, and disconnect it."""
        if self._reason is None:
            self._reason = reason
            self._decided.set()
            for relay in list(self._relays):
                relay.dismiss(reason)
            asyncio.get_running_loop().call_later(
                LEAVE_SECONDS, self._ssh.disconnect, asyncssh.DISC_BY_APPLICATION, reason
            )

    def loss(self) -> str:
        assert self.login
        return f"{self.login.target} has ended, or its host was cut off. See `skerry get`."

    async def _stay(self) -> None:
        assert self.login
        try:
            self._attempt = await self._find_attempt(self.login)
            await self.check_right()
            presence = await self._open({"kind": "presence"})
        except Refused as refusal:
            self.end(str(refusal))
            return
        self._decided.set()
        target, peer = self.login.target, self._ssh.get_extra_info("peername")
        names = {"user": self.login.user.name, "project": target.project, "run": target.run}
        log.info("ssh login", **names, attempt=self._attempt.attempt_id, peer=peer and peer[0])
        try:
            with suppress(OSError, asyncssh.Error):
                while True:
                    await presence.receive()
        finally:
            presence.close()
        if relaying := [relay.task for relay in self._relays if relay.has_output and relay.task]:
            await asyncio.wait(relaying, timeout=DRAIN_SECONDS)
        self.end(self.loss())

    async def _find_attempt(self, login: Login) -> RunningAttempt:
        to = login.target
        while True:
            attempt, may_come = await self._entrances.find(
                (to.project, to.run, to.replica, to.node)
            )
            if attempt:
                break
            if not may_come:
                raise Refused(
                    f"{to} is not running in project {to.project}, or its host is cut off. "
                    "`skerry ps` lists the runs."
                )
            await asyncio.sleep(POLL_SECONDS)
        if not may_enter(login.user, to, attempt.is_local):
            raise Refused(
                f"Permission denied: {to} is on the local fleet and runs as the server's own user, "
                "so only the installation's admins may enter it. Run it on another fleet."
            )
        return attempt

    async def admitted(self) -> None:
        await self._decided.wait()
        if self._reason:
            raise Refused(self._reason)

    async def open_session(self, request: Mapping[str, object]) -> JobSession:
        await self.admitted()
        return await self._open(request)

    async def _open(self, request: Mapping[str, object]) -> JobSession:
        assert self._attempt
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                session = JobSession(await self._entrances.open_session(self._attempt))
            try:
                if not self._reason:
                    await session.begin(request)
                if self._reason:  # The right or the client went meanwhile.
                    raise Refused(self._reason)
            except BaseException:
                session.close()
                raise
        except TimeoutError:
            raise Refused("The job's host did not answer. See `skerry fleet get`.") from None
        except (OSError, asyncssh.Error):
            raise Refused(self.loss()) from None
        return session

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            report("serving an SSH client", error)
            self.end("Skerry failed to serve this connection. The gateway's log says why.")

    def forget(self, relay: Relay) -> None:
        self._relays.discard(relay)

    def session_requested(self) -> Shell:
        self._add(shell := Shell(self))
        return shell

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> Any:
        # Never True, at which asyncssh would connect from the gateway.
        if not is_loopback(dest_host) or not 0 < dest_port < 65536:
            raise asyncssh.ChannelOpenError(
                asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED,
                "A forward reaches only the job's own ports. Write its target as localhost:PORT.",
            )
        self._add(forward := Forward(self))
        return forward.connect({"kind": "connect", "port": dest_port})

    def unix_connection_requested(self, dest_path: str) -> Any:
        self._add(forward := Forward(self))
        return forward.connect({"kind": "connect", "path": dest_path})

    def _add(self, relay: Relay) -> None:
        if len(self._relays) >= MAX_CHANNELS:
            raise asyncssh.ChannelOpenError(
                asyncssh.OPEN_RESOURCE_SHORTAGE,
                f"A connection has at most {MAX_CHANNELS} channels. Close some, or open another.",
            )
        self._relays.add(relay)
