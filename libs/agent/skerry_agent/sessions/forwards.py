"""Connecting to a port or Unix socket, provided that the job itself listens there."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
import struct
from typing import NamedTuple, Union

from skerry_agent.sessions import frames
from skerry_agent.sessions.channel import Refused
from skerry_agent.sessions.places import Place
from skerry_agent.sessions.relay import Peer

Address = Union[ipaddress.IPv4Address, ipaddress.IPv6Address]

_CONNECT_SECONDS = 10
_TCP_LISTEN = "0A"
_UNIX_ACCEPTS = 1 << 16
_RULE = "A forward reaches only what the job itself listens on."


class Forward(Peer):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection.fileno(), {connection.fileno(): frames.DATA})
        self._connection = connection
        self._input_has_ended = False

    def is_over(self) -> bool:
        return self._input_has_ended

    def end_input(self) -> None:
        self._input_has_ended = True
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)


class _Listener(NamedTuple):
    inode: int
    address: Address

    @property
    def destination(self) -> Address:
        if self.address.is_unspecified:
            return ipaddress.ip_address("127.0.0.1" if self.address.version == 4 else "::1")
        return self.address

    def may_take_from(self, other: _Listener) -> bool:
        """The kernel prefers an exact address to a wildcard, and IPv4's wildcard to IPv6's."""
        return self.address in (other.destination, other.address)


def to_port(place: Place, port: int) -> Forward:
    place.enter_network()
    listeners = _tcp_listeners(port)
    if not listeners:
        raise Refused(f"Nothing in the job listens on port {port}. Start its server first.")
    owners = _socket_owners(place.pids())
    problem = f"Port {port} belongs to a process outside the job. {_RULE}"
    # One on `::` may take IPv4 too, which is the only way in where a bridge has no IPv6.
    as_ipv4 = [
        each._replace(address=ipaddress.IPv4Address(0))
        for each in listeners
        if each.address == ipaddress.IPv6Address(0) and _is_the_jobs_alone(each, listeners, owners)
    ]
    for listener in [*sorted(listeners, key=lambda each: each.address.version), *as_ipv4]:
        if not _is_the_jobs_alone(listener, listeners, owners):
            continue
        family = socket.AF_INET if listener.address.version == 4 else socket.AF_INET6
        connection = socket.socket(family)
        connection.settimeout(_CONNECT_SECONDS)
        try:
            connection.connect((str(listener.destination), port))
        except OSError as error:
            problem = f"The job's port {port} took no connection: {error}. Look at its server."
        else:
            # Again, before a byte passes: the port may have changed hands meanwhile.
            now = _tcp_listeners(port)
            # A server may stop listening as soon as it has its one client.
            if _is_the_jobs_alone(listener, now, owners):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return Forward(connection)
        connection.close()
    raise Refused(problem)


def _is_the_jobs_alone(listener: _Listener, among: list[_Listener], owners: dict[int, int]) -> bool:
    rivals = (other for other in among if other.may_take_from(listener))
    return all(each.inode in owners for each in (listener, *rivals))


def _tcp_listeners(port: int) -> list[_Listener]:
    found = []
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/self/net/{table}", "rb") as lines:
            next(lines)
            for line in lines:
                fields = line.decode().split()
                if fields[3] != _TCP_LISTEN:
                    break  # Listeners come first, and a busy host has very many of the rest.
                address, _, its_port = fields[1].partition(":")
                if int(its_port, 16) == port:
                    found.append(_Listener(int(fields[9]), _address(address)))
    return found


def _address(text: str) -> Address:
    words = [int(text[start : start + 8], 16) for start in range(0, len(text), 8)]
    address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
    return getattr(address, "ipv4_mapped", None) or address


def _socket_owners(pids: set[int]) -> dict[int, int]:
    """For the inode of each socket that these processes hold, one of them that holds it."""
    owners = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    target = os.readlink(f"/proc/{pid}/fd/{descriptor}")
                    if target.startswith("socket:["):
                        owners[int(target[8:-1])] = pid
    return owners


def to_path(place: Place, path: str) -> Forward:
    place.enter_network()
    pids = place.pids()
    names = _unix_listeners(_socket_owners(pids))
    place.enter_files()
    bound_as = {name for name, bound_path in names if _is_same_file(bound_path, path)}
    refusal = Refused(f"No process of the job listens on the socket {path!r}. {_RULE}")
    if not bound_as:
        raise refusal
    connection = socket.socket(socket.AF_UNIX)
    # With Python's own timeout, a full backlog would fail the call at once.
    timeout = struct.pack("ll", _CONNECT_SECONDS, 0)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeout)
    try:
        connection.connect(path)
    except OSError as error:
        raise Refused(
            f"The job's socket {path!r} took no connection: {error}. Look at its server."
        ) from None
    # A path can be replaced, so what counts is who answered. A daemon's parent may be gone.
    pid = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
    if connection.getpeername() not in bound_as or (pid not in pids and _exists(pid)):
        connection.close()
        raise refusal
    return Forward(connection)


def _unix_listeners(owners: dict[int, int]) -> list[tuple[str, str]]:
    """The names that the job's listeners were bound with, each with its absolute path."""
    found = []
    with open("/proc/self/net/unix", "rb") as lines:
        for line in lines:
            # A name may hold a line break, so a line may be anything.
            with contextlib.suppress(ValueError, OSError):
                _, _, _, flags, _, _, inode, name = line.rstrip(b"\n").split(None, 7)
                if int(flags, 16) & _UNIX_ACCEPTS and int(inode) in owners:
                    folder = os.readlink(f"/proc/{owners[int(inode)]}/cwd")
                    found.append((os.fsdecode(name), os.path.join(folder, os.fsdecode(name))))
    return found


def _is_same_file(bound_path: str, path: str) -> bool:
    try:
        return not os.path.islink(bound_path) and os.path.samefile(bound_path, path)
    except (OSError, ValueError):
        return False


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
