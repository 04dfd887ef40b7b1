"""Hosts and ports, as settings write them."""

import ipaddress
import re
from typing import NamedTuple

LOOPBACK = "127.0.0.1"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", text.strip(), re.ASCII)
    if not found or not 0 < int(found[3]) < 2**16:
        raise ValueError(f"{text!r} is not host:port")
    return Address(found[1] or found[2], int(found[3]))


def parse_listening_host(text: str) -> str:
    host = text.strip().removeprefix("[").removesuffix("]")
    try:
        return str(ipaddress.ip_address(LOOPBACK if host.lower() == "localhost" else host))
    except ValueError:
        raise ValueError(
            f"{text!r} is not an IP address; write one of this machine's, or 0.0.0.0 for all"
        ) from None


def is_loopback(listening_host: str) -> bool:
    return ipaddress.ip_address(listening_host).is_loopback
