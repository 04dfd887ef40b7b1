"""One host's OpenSSH master, which carries its replicas' requests and outlives the gateway."""

import asyncio
import base64
import contextlib
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final

from skerry.gateway.v1.internal_pb2 import SshLogin, SshTransport
from skerry_gateway.transport import HostError, LastingFault, printable

CONTROL: Final = "control"
LOGIN_SECONDS: Final = 25
ORDER_SECONDS: Final = 5
_SETTINGS: Final = {
    "BatchMode": "yes",
    "IdentitiesOnly": "yes",
    "IdentityAgent": "none",
    "StrictHostKeyChecking": "yes",
    "UserKnownHostsFile": "known_hosts",
    "GlobalKnownHostsFile": "/dev/null",
    "UpdateHostKeys": "no",
    "Ciphers": "^aes128-gcm@openssh.com",
    "ConnectTimeout": "10",
    "ServerAliveInterval": "5",
    "ServerAliveCountMax": "3",
    "StreamLocalBindUnlink": "yes",
    "IPQoS": "none",
    "LogLevel": "ERROR",
}


class Master:
    """Its folder holds its control socket, and a socket for each forward."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    async def attach(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
        """A connection that ends when it does, if it is running."""
        with contextlib.suppress(OSError):
            return await asyncio.open_unix_connection(self.folder / CONTROL)
        return None

    async def start(self, way: SshTransport, host_keys: Mapping[str, bytes]) -> None:
        """`host_keys` are the pinned ones, by role."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(mode=0o700, parents=True)
        known = "".join(f"{role} {_public_line(key)}\n" for role, key in host_keys.items())
        (self.folder / "known_hosts").write_text(known)
        with contextlib.ExitStack() as keys:
            arguments = ["-f", "-N", "-M", "-S", CONTROL]
            if way.HasField("jump"):
                jump = _login("jump", way.jump, keys.enter_context(_in_memory(way.jump)))
                target = f"[{way.host.hostname}]:{way.host.port or 22}"
                proxy = shlex.join(["ssh", "-F", "/dev/null", "-W", target, *jump])
                arguments += ["-o", f"ProxyCommand={proxy.replace('%', '%%')}"]
            arguments += _login("host", way.host, keys.enter_context(_in_memory(way.host)))
            await self._ssh(arguments, LOGIN_SECONDS)

    def forwards(self) -> set[str]:
        return {path.stem for path in self.folder.glob("*.sock")}

    def socket_of(self, name: str) -> Path:
        return self.folder / f"{name}.sock"

    async def forward(self, ports: Mapping[str, int]) -> None:
        await self._order("forward", *_forwardings(ports))

    async def cancel(self, ports: Mapping[str, int]) -> None:
        """Connections that are open stay so."""
        with contextlib.suppress(HostError):
            await self._order("cancel", *_forwardings(ports))
        for name in ports:
            self.socket_of(name).unlink(missing_ok=True)

    async def is_running(self) -> bool:
        if line := await self.attach():
            line[1].close()
        return line is not None

    async def end(self) -> bool:
        """Whether it ended. One that hangs keeps its folder, which is the only way to it."""
        try:
            await self._order("exit")
        except OSError:
            if await self.is_running():
                return False
        shutil.rmtree(self.folder, ignore_errors=True)
        return True

    async def _order(self, verb: str, *arguments: str) -> None:
        await self._ssh(["-S", CONTROL, "-O", verb, *arguments, "host"], ORDER_SECONDS)

    async def _ssh(self, arguments: list[str], seconds: float) -> None:
        if not (program := shutil.which("ssh")):
            raise LastingFault("The server has no `ssh`. Install OpenSSH's client on it.")
        # A file, since a master that has left us keeps a pipe open.
        with (self.folder / "log").open("a+b") as log:
            start = log.tell()
            ssh = await asyncio.create_subprocess_exec(
                *(program, "-F", "/dev/null", *arguments),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder.resolve(),
                env={"PATH": os.environ.get("PATH", os.defpath), "SHELL": "/bin/sh"},
                start_new_session=True,
            )
            try:
                async with asyncio.timeout(seconds):
                    if await ssh.wait() == 0:
                        return
            except TimeoutError:
                raise HostError(f"`ssh` did not get through within {seconds} seconds.") from None
            finally:
                if ssh.returncode is None:
                    ssh.kill()
            log.seek(start)
            raise HostError(printable(log.read(400).decode(errors="replace")) or "`ssh` failed.")


def _login(role: str, login: SshLogin, key_path: str) -> list[str]:
    settings = {**_SETTINGS, "HostKeyAlias": role}
    options = [f"-o{name}={value}" for name, value in settings.items()]
    where = ["-p", str(login.port or 22), "-l", login.user, "--", login.hostname]
    return [*options, "-i", key_path, *where]


def _forwardings(ports: Mapping[str, int]) -> list[str]:
    return [f"-L./{name}.sock:127.0.0.1:{port}" for name, port in ports.items()]


def _public_line(key: bytes) -> str:
    return f"{key[4 : 4 + int.from_bytes(key[:4])].decode()} {base64.b64encode(key).decode()}"


@contextlib.contextmanager
def _in_memory(login: SshLogin) -> Iterator[str]:
    """A path to the private key that is on no disk, in the one form that every `ssh` reads."""
    import asyncssh

    with open(os.memfd_create("key"), "wb", buffering=0) as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(asyncssh.import_private_key(login.private_key).export_private_key())
        yield f"/proc/{os.getpid()}/fd/{file.fileno()}"
