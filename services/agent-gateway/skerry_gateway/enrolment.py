"""Putting the agent on a host and taking it off: the gateway's side of `skerry_agent.installer`."""

import asyncio
import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from skerry.gateway.v1.internal_pb2 import HostAccess
from skerry_agent import installer
from skerry_agent.protocol import SOCKET_NAME
from skerry_gateway.transport import (
    HostError,
    LastingFault,
    SocketRefused,
    Streams,
    Transport,
    printable,
)
from skerry_gateway.turns import Turns

CONCURRENT_ENROLMENTS = 32
INSTALLER_SECONDS = 60
MAX_SHELL_OUTPUT_BYTES = 4 * 2**20
MAX_SOCKET_PATH_BYTES = 107
OLDEST_PYTHON = (3, 9)

_MARK = installer.MARK.encode()
_SOURCE = Path(installer.__file__).read_bytes()
# Says the mark and its version, and only then reads, since a shell's rc files may read too.
# It has no quotes, so that it passes through any login shell.
_BOOT = (
    "import os,sys;v=list(sys.version_info[:2]);"
    f"os.write(1,bytes({list(_MARK)})+str(v).encode()+bytes([10]));"
    f"v<{list(OLDEST_PYTHON)} and sys.exit(1);"
    f"exec(sys.stdin.buffer.read({len(_SOURCE)}))"
)

Json = Mapping[str, Any]
# `resume` starts the agent only where it is already this instance's.
Action = Literal["enrol", "resume", "remove"]


class Contested(LastingFault):
    """The host is another instance's."""


class Installation:
    """What all hosts' enrolments share."""

    def __init__(self, id_: str, bundle: bytes, has_instance: Callable[[str], bool]) -> None:
        self.id = id_
        self.bundle = bundle
        self.digest = hashlib.sha256(bundle).hexdigest()
        self.has_instance = has_instance
        self.turns = Turns(CONCURRENT_ENROLMENTS, seconds=2)


class Enrolment:
    def __init__(
        self, installation: Installation, access: HostAccess, transport: Transport
    ) -> None:
        self._installation = installation
        self._access = access
        self._transport = transport
        self._shim: Json = {}

    async def start(self, may_install: bool) -> bool:
        """See that the shim runs and can be reached. False if there is no agent of ours."""
        for _ in range(2):  # The first refusal may be of a shim that died just now.
            outcome = await self._run("enrol" if may_install else "resume")
            if outcome.get("absent"):
                return False
            self._shim = outcome
            if await self._can_open(outcome, SOCKET_NAME):
                return True
        raise _no_forwarding()

    async def remove(self) -> None:
        await self._run("remove")

    async def open(self, socket: str) -> Streams:
        """Connect to a socket that is named from the agent's folder."""
        return await self._transport.open(self.path_of(socket))

    def path_of(self, socket: str) -> str:
        """Empty until the agent has been started."""
        return _socket_path(self._shim, socket) if self._shim else ""

    def disconnect(self) -> None:
        self._transport.close()

    async def _run(self, action: Action) -> Json:
        await self._transport.connect()
        try:
            async with (
                self._installation.turns.take(),
                asyncio.timeout(INSTALLER_SECONDS),
                self._transport.run_python(_BOOT) as streams,
            ):
                return await self._converse(_Dialogue(streams), action)
        except TimeoutError:
            raise HostError(
                f"The agent did not start or stop within {INSTALLER_SECONDS} seconds. Check the "
                "host's load and disks, and that the user's shell does not wait for input."
            ) from None

    async def _converse(self, dialogue: "_Dialogue", action: Action) -> Json:
        await dialogue.await_python()
        dialogue.send(_SOURCE)
        dialogue.say(self._order(action))
        while True:
            said = await dialogue.listen()
            if "owner" in said:
                self._check_takeover(said)
                dialogue.say({})
            elif "probe" in said:
                if not await self._can_open(said, said["probe"]):
                    raise _no_forwarding()
                dialogue.say({})
            elif "needs_bundle" in said:
                dialogue.say({"size": len(self._installation.bundle)})
                dialogue.send(self._installation.bundle)
            elif "unwritable" in said:
                raise LastingFault(
                    f"The agent's folder {said['folder']} cannot be written: {said['unwritable']}. "
                    "Check its owner and its disk, or for an SSH host set SKERRY_AGENT_DIR in the "
                    "user's sessions."
                )
            elif "error" in said:
                raise HostError(said["error"])
            else:
                return said

    def _order(self, action: Action) -> Json:
        return {
            "action": action,
            "folder": self._transport.agent_folder,
            "digest": self._installation.digest,
            "env": dict(self._access.env),
            "owner": {
                "installation": self._installation.id,
                "instance_id": self._access.instance_id,
                "label": self._access.label,
            },
        }

    def _check_takeover(self, said: Json) -> None:
        owner, folder = said["owner"], said["folder"]
        label = printable(str(owner.get("label")), 150)
        if owner.get("installation") == self._installation.id:
            if not self._installation.has_instance(owner["instance_id"]):
                return
            problem = f"The host is already enrolled as {label}. Remove one of the two."
        elif self._transport.agent_folder:
            return  # Our own settings name this folder, so it outlived an earlier database.
        else:
            problem = (
                f"The host is already enrolled as {label} by another Skerry server. Delete it "
                f"there. If that server is gone, run `python3 {folder}/agent.pyz stop {folder}` "
                "on the host, and delete that folder."
            )
        if owner.get("hostname") != said["hostname"]:
            problem += " If hosts share a home, set SKERRY_AGENT_DIR to a local folder on each."
        raise Contested(problem)

    async def _can_open(self, process: Json, socket: str) -> bool:
        try:
            _, writer = await self._transport.open(_socket_path(process, socket))
        except SocketRefused:
            return False
        writer.close()
        return True


class _Dialogue:
    def __init__(self, streams: Streams) -> None:
        self._reader, self._writer = streams
        self._unread = b""
        self._received = 0
        self._last_noise = b""

    def send(self, data: bytes) -> None:
        self._writer.write(data)

    def say(self, message: Json) -> None:
        self.send(json.dumps(message).encode() + b"\n")

    async def listen(self) -> Json:
        if (said := await self._next()) is None:
            raise HostError(f"The agent's installer ended early.{self._quote()}")
        return dict(said)

    async def await_python(self) -> None:
        too_old = []
        while (version := await self._next()) is not None:
            if tuple(version) >= OLDEST_PYTHON:
                return
            too_old.append(tuple(version))
        remedy = "Install Python 3.9 or newer as `python3` on the PATH of the user's SSH sessions."
        if too_old:
            newest = ".".join(map(str, max(too_old)))
            raise LastingFault(f"The host's Python is too old: {newest}. {remedy}")
        if said := self._quote():
            remedy += f" If it is there, check that the user's shell runs commands.{said}"
        raise LastingFault(f"No Python was found on the host. {remedy}")

    async def _next(self) -> Any:
        while True:
            line, is_whole, rest = self._unread.partition(b"\n")
            if is_whole:
                self._unread = rest
                noise, is_ours, message = line.rpartition(_MARK)
                if is_ours:
                    return json.loads(message)
                self._last_noise = (noise + message).strip() or self._last_noise
            elif data := await self._reader.read(4096):
                self._unread = self._unread[-65536:] + data
                self._received += len(data)
                if self._received > MAX_SHELL_OUTPUT_BYTES:
                    raise LastingFault("The user's shell prints without end. Fix its rc files.")
            else:
                return None

    def _quote(self) -> str:
        words = (self._unread.strip() or self._last_noise)[-200:].decode(errors="replace")
        return f" The host said: {words}" if words else ""


def _socket_path(process: Json, socket: str) -> str:
    """The process's working directory is the folder, which gives a short way to a deep one."""
    path = f"{process['folder']}/{socket}"
    if path.isascii() and len(path) <= MAX_SOCKET_PATH_BYTES:
        return path
    return f"/proc/{int(process['pid'])}/cwd/{socket}"


def _no_forwarding() -> LastingFault:
    return LastingFault(
        "The host's sshd does not allow forwarding to the agent's socket. In its sshd_config set "
        "AllowStreamLocalForwarding and AllowTcpForwarding to `yes` or `local` and remove "
        "DisableForwarding, and take `restrict` or `no-port-forwarding` off the key."
    )
