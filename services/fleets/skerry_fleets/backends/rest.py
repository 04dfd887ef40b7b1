"""Calling a provider's JSON API, and telling a call that was never sent from one that was."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import httpx

from skerry_fleets.backends.messages import sentence
from skerry_fleets.backends.pacing import retry_after
from skerry_fleets.backends.protocol import Denied, OutcomeUnknown

MAX_REPLY_BYTES = 64 * 2**20

Json = Mapping[str, Any]
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


@dataclass(frozen=True)
class Reply:
    status: int
    # Empty unless it was a JSON object.
    body: Json
    retry_after: timedelta | None

    @property
    def error(self) -> Json:
        return error if isinstance(error := self.body.get("error"), dict) else {}


class Rest:
    def __init__(self, provider: str, base_url: str, seconds: float) -> None:
        self._provider = provider
        self._seconds = seconds
        self._client = httpx.AsyncClient(base_url=base_url, timeout=httpx.Timeout(seconds))

    async def send(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: Json | None = None,
        query: Json | None = None,
    ) -> Reply:
        data = bytearray()
        try:
            async with (
                asyncio.timeout(2 * self._seconds),  # A reply may trickle.
                self._client.stream(method, path, headers=headers, json=body, params=query) as got,
            ):
                async for chunk in got.aiter_bytes():
                    data += chunk
                    if len(data) > MAX_REPLY_BYTES:
                        raise OutcomeUnknown(f"{self._provider}'s answer does not end.")
        except _NEVER_SENT as error:
            cause = sentence(str(error) or type(error).__name__)
            raise Denied(
                f"{self._provider} could not be reached: {cause} Check the server's network."
            ) from None
        except (httpx.TimeoutException, TimeoutError):
            raise OutcomeUnknown(
                f"{self._provider} did not answer within {self._seconds:g} s."
            ) from None
        except httpx.HTTPError as error:
            raise OutcomeUnknown(
                f"The connection to {self._provider} broke ({type(error).__name__})."
            ) from None
        return Reply(got.status_code, _object(data), retry_after(got.headers.get("retry-after")))


def _object(data: bytearray) -> Json:
    try:
        body = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return body if isinstance(body, dict) else {}
