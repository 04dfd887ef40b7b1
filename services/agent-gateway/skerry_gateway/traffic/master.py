"""One host's OpenSSH master, which carries its replicas' requests and outlives the gateway."""

import asyncio
import base64
import contextlib
import itertools
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final

from skerry.gateway.v1.internal_pb2 import SshLogin, SshTransport
from skerry_agent import processes
from skerry_gateway.traffic.control_line import ControlLine, Hung
from skerry_gateway.transport import HostError, LastingFault, printable

CONTROL: Final = "control"
LOGIN_SECONDS: Final = 25
FIRST_LOOK_SECONDS, LAST_LOOK_SECONDS = 0.01, 0.1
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

    async def attach(self) -> ControlLine | None:
        """If it is running."""
        return await ControlLine.open(self.folder / CONTROL)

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
            await self._log_in(arguments)

    def forwards(self) -> set[str]:
        return {path.stem for path in self.folder.glob("*.sock")}

    async def forward(self, line: ControlLine, ports: Mapping[str, int]) -> None:
        await line.forward(_by_socket(ports))

    async def cancel(self, line: ControlLine, ports: Mapping[str, int]) -> None:
        await line.cancel(sockets := _by_socket(ports))
        for path in sockets:
            (self.folder / path).unlink(missing_ok=True)

    async def is_running(self) -> bool:
        if line := await self.attach():
            line.close()
        return line is not None

    async def end(self) -> None:
        try:
            if line := await self.attach():
                with contextlib.closing(line):
                    await line.terminate()
        except Hung:
            await self.kill()
        except OSError:
            pass  # It usually exits before its reply is out.
        shutil.rmtree(self.folder, ignore_errors=True)

    async def kill(self) -> None:
        processes.send(await asyncio.to_thread(_running_in, self.folder.resolve()), signal.SIGKILL)

    async def _log_in(self, arguments: list[str]) -> None:
        if not (program := shutil.which("ssh")):
            raise LastingFault("The server has no `ssh`. Install OpenSSH's client on it.")
        # A file, since a master that has left us keeps a pipe open.
        with (self.folder / "log").open("a+b") as log:
            # The event loop's own way would copy our page tables, and stall it meanwhile.
            ssh = subprocess.Popen(
                [program, "-F", "/dev/null", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env={"PATH": os.environ.get("PATH", os.defpath), "SHELL": "/bin/sh"},
                start_new_session=True,
            )
            if await _exit_code(ssh):
                log.seek(0)
                said = printable(log.read(400).decode(errors="replace"))
                raise HostError(said or "`ssh` failed.")


def socket_of(folder: str, name: str) -> str:
    return f"{folder}/{name}.sock"


def _running_in(folder: Path) -> list[processes.Process]:
    """`ssh -f` tells nobody its process ID, but it stays where it was started."""
    found = []
    for process in processes.scan():
        with contextlib.suppress(OSError):
            is_ssh = processes.read_proc(process.pid, "comm") == b"ssh\n"
            if is_ssh and Path(f"/proc/{process.pid}/cwd").readlink() == folder:
                found.append(process)
    return found


def _by_socket(ports: Mapping[str, int]) -> dict[str, int]:
    return {socket_of(".", name): port for name, port in ports.items()}


async def _exit_code(ssh: "subprocess.Popen[bytes]") -> int:
    try:
        async with asyncio.timeout(LOGIN_SECONDS):
            for looks in itertools.count(1):
                await asyncio.sleep(min(looks * FIRST_LOOK_SECONDS, LAST_LOOK_SECONDS))
                if ssh.poll() is not None:
                    break
    except TimeoutError:
        raise HostError(f"`ssh` did not get through within {LOGIN_SECONDS} seconds.") from None
    finally:
        ssh.kill()
        ssh.wait()
    return ssh.returncode


def _login(role: str, login: SshLogin, key_path: str) -> list[str]:
    settings = {**_SETTINGS, "HostKeyAlias": role}
    options = [f"-o{name}={value}" for name, value in settings.items()]
    where = ["-p", str(login.port or 22), "-l", login.user, "--", login.hostname]
    return [*options, "-i", key_path, *where]


def _public_line(key: bytes) -> str:
    return f"{key[4 : 4 + int.from_bytes(key[:4])].decode()} {base64.b64encode(key).decode()}"


@contextlib.contextmanager
def _in_memory(login: SshLogin) -> Iterator[str]:
    """A path to the private key that is on no disk, in the one form that every `ssh` reads."""
    from skerry_gateway.ssh_login import private_key

    with open(os.memfd_create("key"), "wb", buffering=0) as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(private_key(login.private_key).export_private_key())
        yield f"/proc/{os.getpid()}/fd/{file.fileno()}"
