"""Logging in to one sshd, with nothing from the server user's own SSH set-up."""

import asyncio
import errno
import socket
from functools import lru_cache
from typing import Any

import asyncssh
from asyncssh.public_key import get_default_public_key_algs

from skerry.gateway.v1.internal_pb2 import SshLogin
from skerry_gateway.host_store import HostKeys, server_name
from skerry_gateway.transport import HostError, LastingFault

LOGIN_SECONDS = 10.0
# TCP tries again after 1, 3 and 7 seconds. Starting afresh keeps the tries a second apart.
KNOCK_SECONDS = 1.5
# Longer than the time between samples, so that a host with jobs needs none.
KEEPALIVE_SECONDS = 11.0
KEEPALIVES_MISSED = 1
CIPHERS = (
    "aes128-gcm@openssh.com",
    "aes256-gcm@openssh.com",
    "chacha20-poly1305@openssh.com",
    "aes128-ctr",
    "aes256-ctr",
)
RSA_ALGORITHMS = ["rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"]


@lru_cache(maxsize=64)
def private_key(text: str) -> asyncssh.SSHKey:
    """A fleet's hosts share one, and checking an RSA key is slow."""
    return asyncssh.import_private_key(text)


class Login:
    """`role` is what messages call it: `host` or `jump host`."""

    def __init__(self, role: str, login: SshLogin, host_keys: HostKeys) -> None:
        self._login = login
        self._host_keys = host_keys
        self._key: asyncssh.SSHKey | None = None
        self._port = login.port or 22
        self.name = server_name(role, login)

    async def knock(self) -> socket.socket:
        """Reach the port of a machine that drops packets until it has booted."""
        loop = asyncio.get_running_loop()
        failure: Exception = TimeoutError()
        try:
            async with asyncio.timeout(LOGIN_SECONDS):
                found = await loop.getaddrinfo(
                    self._login.hostname, self._port, type=socket.SOCK_STREAM
                )
        except (OSError, UnicodeError) as error:
            raise self._explain(error) from None
        for family, *_, address in found:
            try:
                return await _reach(family, address)
            except OSError as error:
                failure = error
        if isinstance(failure, TimeoutError | ConnectionRefusedError):
            raise HostError(
                f"The {self.name} does not answer yet. If it has had time to boot, check that "
                "it runs sshd, and that no firewall blocks the port."
            )
        raise self._explain(failure)

    async def connect(
        self,
        jump: asyncssh.SSHClientConnection | None = None,
        answered: socket.socket | None = None,
    ) -> asyncssh.SSHClientConnection:
        self._key = self._key or await asyncio.to_thread(self._import_key)
        client = _Client(self._key, self._host_keys, self.name, self._login.host_key)
        try:
            async with asyncio.timeout(LOGIN_SECONDS):
                connection = await self._open(client, jump, answered)
        except (OSError, asyncssh.Error, UnicodeError) as error:
            raise client.failure or self._explain(error) from None
        try:
            await client.pin()  # A server may let us in without asking for the key.
        except BaseException:
            connection.abort()
            raise
        return connection

    async def _open(
        self,
        client: "_Client",
        jump: asyncssh.SSHClientConnection | None,
        answered: socket.socket | None,
    ) -> asyncssh.SSHClientConnection:
        return await asyncssh.connect(
            self._login.hostname,
            self._port,
            tunnel=jump,
            sock=answered.dup() if answered else None,
            username=self._login.user,
            client_factory=lambda: client,
            config=None,
            known_hosts=([], [], []),
            client_keys=None,
            agent_path=None,
            gss_host=None,
            x509_trusted_certs=None,
            x509_trusted_cert_paths=[],
            preferred_auth="publickey",
            server_host_key_algs=_algorithms(self._host_keys.get(self.name)),
            encryption_algs=CIPHERS,
            compression_algs=["none"],
            keepalive_interval=KEEPALIVE_SECONDS,
            keepalive_count_max=KEEPALIVES_MISSED,
        )

    def _import_key(self) -> asyncssh.SSHKey:
        try:
            return private_key(self._login.private_key)
        except ValueError as error:
            if "passphrase" in str(error).lower():
                raise LastingFault(
                    f"The key for {self.name} is protected by a passphrase. Give `identity_file` "
                    "a key that has none (`ssh-keygen -p` removes it), and apply again."
                ) from None
            raise LastingFault(
                f"The key for {self.name} is not a usable private key. Give `identity_file` one "
                "in OpenSSH or PEM form, not its .pub file, and apply again."
            ) from None

    def _explain(self, error: Exception) -> HostError:
        if isinstance(error, asyncssh.PermissionDenied):
            return LastingFault(
                f"The {self.name} refused the key for user {self._login.user}. Add its public "
                "half to that user's ~/.ssh/authorized_keys, or correct `user` and `identity_file`."
            )
        if isinstance(error, TimeoutError):
            return HostError(
                f"The {self.name} did not answer within {LOGIN_SECONDS:g} seconds. "
                "Check that it is on, and that no firewall blocks the port."
            )
        if isinstance(error, socket.gaierror | UnicodeError):
            return HostError(
                f"The name of {self.name} is unknown. Correct `hostname`, or the server's DNS."
            )
        if isinstance(error, asyncssh.ChannelOpenError):
            return self._explain_jump(error)
        # With several addresses, asyncio gives one error that quotes each one's.
        if isinstance(error, ConnectionRefusedError) or f"Errno {errno.ECONNREFUSED}" in str(error):
            return HostError(
                f"The {self.name} refused the connection: the port is closed. "
                "See that it is up, with sshd on that `port`."
            )
        if isinstance(error, asyncssh.KeyExchangeFailed):
            return LastingFault(f"The {self.name} has no cipher or key in common with us: {error}.")
        return HostError(
            f"The connection to {self.name} failed: {error}. "
            "Check the network, that the port is sshd's, and sshd's log."
        )

    def _explain_jump(self, error: asyncssh.ChannelOpenError) -> HostError:
        if error.code == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED:
            return LastingFault(
                f"The jump host does not allow forwarding to {self.name}. "
                "In its sshd_config set AllowTcpForwarding to `yes`, and check PermitOpen."
            )
        return HostError(
            f"The jump host cannot reach {self.name}: {error.reason}. Check that sshd runs "
            "there, and that `hostname` and `port` are right as seen from the jump host."
        )


class _Client(asyncssh.SSHClient):
    """Offers our key only once the server's is pinned."""

    def __init__(self, key: asyncssh.SSHKey, host_keys: HostKeys, name: str, issued: bytes) -> None:
        self._issued = issued
        self._unoffered = [key]
        self._host_keys = host_keys
        self._name = name
        self._presented: asyncssh.SSHKey | None = None
        self.failure: HostError | None = None

    def validate_host_public_key(
        self, host: str, addr: str, port: int, key: asyncssh.SSHKey
    ) -> bool:
        self._presented = key
        if self._issued and self._issued != key.public_data:
            self.failure = LastingFault(
                f"The {self._name} shows the host key {key.get_fingerprint()}, and not the one "
                "that it was launched with. Someone may be intercepting the connection. If its "
                "image makes keys of its own, set `pin_host_key: false` for its backend."
            )
        elif self._host_keys.get(self._name) not in (None, key.public_data):
            self.failure = self._changed(key)
        return self.failure is None

    async def public_key_auth_requested(self) -> list[asyncssh.SSHKey] | None:
        try:
            await self.pin()
        except HostError as error:
            self.failure = error
            return None
        keys, self._unoffered = self._unoffered, []
        return keys or None

    async def pin(self) -> None:
        assert self._presented
        try:
            pinned = await self._host_keys.pin(self._name, self._presented.public_data)
        except Exception as error:
            raise HostError(
                f"The gateway could not store the host key of {self._name}. Check its database."
            ) from error
        if pinned != self._presented.public_data:
            raise self._changed(self._presented)

    def _changed(self, key: asyncssh.SSHKey) -> LastingFault:
        return LastingFault(
            f"The host key of {self._name} has changed, to {key.get_fingerprint()}. Someone may "
            "be intercepting the connection. If the machine was reinstalled, run "
            "`skerry fleet delete FLEET --instance NAME --force`, then apply again."
        )


async def _reach(family: int, address: Any) -> socket.socket:
    connection = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        connection.setblocking(False)
        async with asyncio.timeout(KNOCK_SECONDS):
            await asyncio.get_running_loop().sock_connect(connection, address)
    except BaseException:
        connection.close()
        raise
    return connection


def _algorithms(pinned: bytes | None) -> list[str]:
    """The pinned key's kind comes first, so that a server's new kinds of key change nothing."""
    plain = [name.decode() for name in get_default_public_key_algs()]
    kind = pinned[4 : 4 + int.from_bytes(pinned[:4])].decode() if pinned else "ssh-ed25519"
    first = RSA_ALGORITHMS if kind == "ssh-rsa" else [kind]
    return sorted(plain, key=lambda name: name not in first)
