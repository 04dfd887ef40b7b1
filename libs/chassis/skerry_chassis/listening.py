"""Where a service listens, and the rule that it does so in plain text only on its own machine."""

import ipaddress
import os
import re

import grpc

from skerry_chassis.mutual_tls import MutualTls
from skerry_chassis.settings import StartupError

_HOST_AND_PORT = re.compile(r"(?:([A-Za-z0-9_.-]{1,253})|\[([0-9A-Fa-f:.]+)\]):([0-9]{1,5})")


def is_socket(address: str) -> bool:
    return address.startswith("unix:")


def split_address(address: str) -> tuple[str, int]:
    found = _HOST_AND_PORT.fullmatch(address.strip())
    if not found or not 0 < int(found[3]) < 65536:
        raise ValueError(f"{address!r} is not HOST:PORT; write it like 127.0.0.1:7430")
    return found[1] or found[2], int(found[3])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def listen(server: grpc.aio.Server, address: str, tls: MutualTls | None) -> None:
    if not is_socket(address):
        check_exposure(address, tls)
    try:
        if tls:
            server.add_secure_port(address, tls.for_server())
        else:
            server.add_insecure_port(address)
    except RuntimeError as error:
        raise StartupError(f"Cannot listen on {address}. Is it in use?") from error


def check_exposure(address: str, tls: MutualTls | None) -> None:
    try:
        host, _ = split_address(address)
    except ValueError as error:
        raise StartupError(f"SKERRY_LISTEN is not usable: {error}") from None
    is_loopback = ip.is_loopback if (ip := as_ip(host)) else host == "localhost"
    if not (is_loopback or tls or os.environ.get("SKERRY_ALLOW_PLAINTEXT") == "1"):
        raise StartupError(
            f"{address} is beyond loopback, and tokens and secrets would cross the network in "
            "plain text. Set SKERRY_MTLS_DIR, or pass --allow-plaintext."
        )
