"""Where a catalog's bytes come from: a file, a URL, or one of gpuhunt's providers."""

import asyncio
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Protocol
from urllib.parse import urlsplit

from skerry_chassis.backends import LIVE_PROVIDERS, PUBLISHED_PROVIDERS
from skerry_offers.catalog import CatalogError
from skerry_offers.sheets import MOST_BYTES

PUBLISHED_AT: Final = "https://dstack-gpu-pricing.s3.eu-west-1.amazonaws.com/v3"
SILENCE_SECONDS: Final = 15


@dataclass(frozen=True)
class Fetched:
    data: bytes
    validator: str = ""


class Source(Protocol):
    # What messages call it, which holds no credential.
    label: str
    refresh_seconds: float
    # Whether a smaller catalog may be the result of a broken transfer.
    is_download: bool

    def stamp(self) -> object:
        """Something cheap that changes when the source may have."""

    async def fetch(self, validator: str) -> Fetched | None:
        """None if it is still the version that `validator` names."""


def source_of(catalog: str) -> Source:
    if catalog in PUBLISHED_PROVIDERS:
        return Published(catalog)
    if catalog in LIVE_PROVIDERS:
        return Live(catalog)
    return Url(catalog) if "://" in catalog else File(Path(catalog))


class File:
    refresh_seconds = 900.0
    is_download = False

    def __init__(self, path: Path) -> None:
        self.label = path.name
        self._path = path

    def stamp(self) -> object:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    async def fetch(self, validator: str) -> Fetched:
        try:
            return Fetched(await asyncio.to_thread(self._read))
        except OSError as error:
            raise CatalogError(f"{error.strerror}. See `catalog` in config.yml.") from None

    def _read(self) -> bytes:
        if self._path.exists() and not self._path.is_file():
            raise CatalogError("It is not a file. See `catalog` in config.yml.")
        with self._path.open("rb") as file:
            return file.read(min(os.fstat(file.fileno()).st_size, MOST_BYTES) + 1)


class _Remote:
    refresh_seconds = 900.0
    is_download = True

    def stamp(self) -> object:
        return None


class Url(_Remote):
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.label = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self._url = url

    async def fetch(self, validator: str) -> Fetched | None:
        return await _download(self._url, validator)


class Published(_Remote):
    def __init__(self, provider: str) -> None:
        self.label = f"gpuhunt's {provider} catalog"
        self._base = f"{os.environ.get('GPUHUNT_CATALOG_URL', PUBLISHED_AT).rstrip('/')}/{provider}"

    async def fetch(self, validator: str) -> Fetched | None:
        latest = await _download(f"{self._base}/version")
        version = latest.data[:100].decode(errors="replace").strip() if latest else ""
        if not re.fullmatch(r"\w[\w.-]{0,63}", version):
            raise CatalogError("Its server did not name a version. Is a proxy in the way?")
        if version == validator:
            return None
        found = await _download(f"{self._base}/{version}/catalog.zip")
        return found and Fetched(found.data, version)


class Live(_Remote):
    """gpuhunt's calls have no time limit, so they run in a process that can be ended."""

    refresh_seconds = 120.0
    is_download = False

    def __init__(self, provider: str) -> None:
        self.label = f"{provider}'s prices"
        self._command = (sys.executable, "-P", "-m", "skerry_offers.live", provider)

    async def fetch(self, validator: str) -> Fetched:
        pipe, nothing = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
        child = await asyncio.create_subprocess_exec(
            *self._command, stdin=nothing, stdout=pipe, stderr=pipe
        )
        try:
            data, complaint = await child.communicate()
        finally:
            if child.returncode is None:
                child.kill()
                await child.wait()
        if child.returncode:
            lines = complaint.decode(errors="replace").strip().splitlines()
            raise CatalogError(lines[-1][:300] if lines else "gpuhunt was killed.")
        return Fetched(data)


async def _download(url: str, etag: str = "") -> Fetched | None:
    import httpx  # Only a server that downloads pays its memory.

    headers = {"If-None-Match": etag} if etag else {}
    try:
        async with (
            httpx.AsyncClient(timeout=SILENCE_SECONDS, follow_redirects=True) as client,
            client.stream("GET", url, headers=headers) as reply,
        ):
            if etag and reply.status_code == httpx.codes.NOT_MODIFIED:
                return None
            if reply.status_code != httpx.codes.OK:
                raise CatalogError(f"Its server answered {reply.status_code}. Check the address.")
            data = bytearray()
            async for chunk in reply.aiter_bytes():
                data += chunk
                if len(data) > MOST_BYTES:
                    break  # Reading it says so.
            etag = reply.headers.get("etag", "")
            return Fetched(bytes(data), etag if etag.isascii() else "")
    except httpx.RemoteProtocolError:
        raise CatalogError("The download was cut short. It will be tried again.") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = str(error).rstrip(".") if isinstance(error, httpx.ConnectError) else ""
        raise CatalogError(
            f"It could not be downloaded ({cause or type(error).__name__}). "
            "Check the address and the network."
        ) from None
