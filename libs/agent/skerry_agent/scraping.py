"""Fetching a job's own Prometheus metrics, within a time and a size."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import re
import socket
import zlib

from skerry_agent.protocol import MAX_SCRAPE_BYTES, Watch

SECONDS = 3


class _Failed(Exception):
    pass


async def scrape(watch: Watch) -> tuple[str, str]:
    """What the job serves, packed for sending, or else why there is nothing."""
    try:
        body = await asyncio.wait_for(_get(watch["metrics_port"], watch["metrics_path"]), SECONDS)
    except asyncio.TimeoutError:
        return "", f"Its metrics took more than {SECONDS}s."
    except OSError:
        return "", "Nothing answers at its metrics port."
    except _Failed as failure:
        return "", str(failure)
    return base64.b64encode(zlib.compress(body, 1)).decode(), ""


async def _get(port: int, path: str, may_follow: bool = True) -> bytes:
    loop, reply = asyncio.get_running_loop(), bytearray()
    with socket.socket() as connection:
        connection.setblocking(False)
        await loop.sock_connect(connection, ("127.0.0.1", port))
        # In HTTP/1.0 the reply is never chunked, and ends with its connection.
        request = f"GET {path} HTTP/1.0\r\nHost: localhost\r\nAccept: text/plain\r\n\r\n"
        await loop.sock_sendall(connection, request.encode())
        with contextlib.suppress(ConnectionResetError):
            while data := await loop.sock_recv(connection, 65536):
                reply += data
                if len(reply) > MAX_SCRAPE_BYTES:
                    raise _Failed(f"Its metrics are over {MAX_SCRAPE_BYTES >> 20} MiB.")
    head, _, body = bytes(reply).partition(b"\r\n\r\n")
    # Frameworks send `/metrics` on to `/metrics/`. Only a path on the same port is followed.
    moved = re.search(rb"(?im)^location: *(?:http://localhost)?(/[!-~]*)", head)
    if may_follow and moved and head[9:11] == b"30":
        return await _get(port, moved[1].decode(), may_follow=False)
    if not head.startswith(b"HTTP/1.") or head[9:12] != b"200":
        raise _Failed(f"Its metrics port did not answer {path} with status 200.")
    length = re.search(rb"(?im)^content-length: *([0-9]{1,18})", head)
    if length and len(body) < int(length[1]):
        raise _Failed("Its metrics were cut short.")
    return body
