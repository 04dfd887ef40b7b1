"""Hosts and ports, as settings write them."""

import re
from typing import NamedTuple

# No name begins with a dash, which a program would take for an option.
_ADDRESS = re.compile(r"(?:(\w[\w.-]{0,252})|\[([0-9A-Fa-f:.]+)\]):([0-9]{1,5})", re.ASCII)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    found = _ADDRESS.fullmatch(text.strip())
    if not found or not 0 < int(found[3]) < 2**16:
        raise ValueError(f"{text!r} is not HOST:PORT; write it like 127.0.0.1:7420")
    return Address(found[1] or found[2], int(found[3]))
