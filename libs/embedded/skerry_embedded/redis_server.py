"""A private Redis, which is Valkey. It holds only what the offers service can do without."""

import os
from urllib.parse import urlsplit

from skerry_embedded import packages
from skerry_embedded.errors import ServerError
from skerry_embedded.layout import socket_path

PRIVATE_URL = f"unix://{socket_path('redis')}"
OFF = "off"

SETTINGS = {
    "port": "0",
    "unixsocket": socket_path("redis"),
    "unixsocketperm": "700",
    "save": "",
    "appendonly": "no",
    "databases": "1",
    "maxmemory": "96mb",
    "maxmemory-policy": "volatile-ttl",  # Results expire first, so they are dropped first.
    "hz": "1",  # Its housekeeping is all that it does when idle.
    "latency-tracking": "no",
    "loglevel": "warning",
}


def own_url() -> str | None:
    """The operator's own server, or `off`."""
    return os.environ.get("SKERRY_REDIS_URL") or None


def prepare() -> str | None:
    """Return the server's program, unless the operator has a server or wants none."""
    url = own_url()
    if url is None:
        return str(packages.ensure_installed(packages.VALKEY) / packages.VALKEY.program)
    if url != OFF and not _is_redis_url(url):
        raise ServerError(
            "SKERRY_REDIS_URL is not a Redis URL. Write it like redis://:password@host:6379/0, "
            "or unset it to let Skerry run its own."
        )
    return None


def command(program: str) -> list[str]:
    return [program, *(word for name, value in SETTINGS.items() for word in (f"--{name}", value))]


def _is_redis_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        if url.startswith("unix://"):
            return os.path.isabs(parts.path)
        return (
            url.startswith(("redis://", "rediss://")) and bool(parts.hostname) and parts.port != 0
        )
    except ValueError:
        return False
