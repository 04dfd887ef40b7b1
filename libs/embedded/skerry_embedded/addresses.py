"""The IP addresses that the server listens on."""

import ipaddress

LOOPBACK = "127.0.0.1"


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
