"""Where a service listens, and the rule that it does so in plain text only on its own machine."""

import ipaddress
import os

import grpc

from skerry.addresses import parse_address
from skerry_chassis.mutual_tls import MutualTls
from skerry_chassis.settings import StartupError


def is_socket(address: str) -> bool:
    return address.startswith("unix:")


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
        host, _ = parse_address(address)
    except ValueError as error:
        raise StartupError(f"SKERRY_LISTEN is not usable: {error}") from None
    is_loopback = ip.is_loopback if (ip := as_ip(host)) else host == "localhost"
    if not (is_loopback or tls or os.environ.get("SKERRY_ALLOW_PLAINTEXT") == "1"):
        raise StartupError(
            f"{address} is beyond loopback, and tokens and secrets would cross the network in "
            "plain text. Set SKERRY_MTLS_DIR, or pass --allow-plaintext."
        )
