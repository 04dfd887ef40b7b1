"""Calling Lambda within its rate limits, and sorting its errors."""

import asyncio
import time
from collections.abc import Collection
from datetime import timedelta
from typing import Final

from skerry_chassis.clouds import LAMBDA_API, lambda_key
from skerry_fleets.backends.cloud import Account
from skerry_fleets.backends.messages import sentence
from skerry_fleets.backends.pacing import Pace
from skerry_fleets.backends.protocol import (
    BackendError,
    Denied,
    NoCapacity,
    NoQuota,
    NotYet,
    OfferRefused,
    OutcomeUnknown,
    Throttled,
)
from skerry_fleets.backends.rest import Json, Reply, Rest

LAMBDA: Final = "Lambda"
LAUNCH_SECONDS: Final = 12.0
# A longer wait is spent in the queue, where a stop or a crash is sure that nothing was made.
_SHORT_WAIT_SECONDS: Final = 2.0


class Calls:
    def __init__(self, account: Account) -> None:
        options = account.options
        self._settings = account.settings
        self._rest = Rest(LAMBDA, options.get("endpoint", LAMBDA_API), account.request_seconds)
        self._factor: float = options.get("rate_limit_factor", 1)
        self._pace = Pace(0.95 * self._factor)  # Requests may arrive closer than they left.
        self._next_launch = 0.0

    async def call(
        self, path: str, body: Json | None = None, tolerate: Collection[str] = (), **query: str
    ) -> Json:
        """With a body it is a POST. The reply is empty where its code is one to tolerate."""
        if not (key := lambda_key(self._settings)):
            raise Denied(
                "Lambda needs a key. Set `api_key` in config.yml, or LAMBDA_API_KEY where the "
                "server starts."
            )
        await self._pace.turn()
        headers = {"Authorization": f"Bearer {key}"}
        reply = await self._rest.send("POST" if body else "GET", path, headers, body, query)
        if reply.status == 200 and "data" in reply.body:
            return reply.body
        if str(reply.error.get("code")) in tolerate:
            return {}
        raise _refusal(reply)

    async def launch(self, request: Json) -> None:
        """For one caller at a time."""
        if (wait := self._next_launch - time.monotonic()) > _SHORT_WAIT_SECONDS:
            message = f"It waits its turn: Lambda allows one launch in {LAUNCH_SECONDS:g} s."
            # Early enough to look at the stock again first.
            raise NotYet(message, timedelta(seconds=wait - 0.75 * _SHORT_WAIT_SECONDS))
        await asyncio.sleep(wait)
        try:
            await self.call("instance-operations/launch", request)
        finally:
            self._next_launch = time.monotonic() + LAUNCH_SECONDS / self._factor


def _refusal(reply: Reply) -> BackendError:
    code, status = str(reply.error.get("code")), reply.status
    words = [str(reply.error[key]) for key in ("message", "suggestion") if reply.error.get(key)]
    said = sentence(" ".join(words) or f"It answered {status}")
    if code == "instance-operations/launch/insufficient-capacity":
        return NoCapacity(f"Lambda has none. {said}")
    if code == "global/quota-exceeded":
        return NoQuota(f"Ask Lambda to raise the account's quota. {said}")
    if status == 429:
        return Throttled("Lambda asks for fewer calls.", reply.retry_after)
    if status == 401:
        return Denied(f"Lambda refused the key. Correct `api_key` or LAMBDA_API_KEY. {said}")
    if status == 403:
        return Denied(f"Lambda does not serve the account. Check its billing details. {said}")
    if 400 <= status < 500 and status != 408 and not code.startswith("provider/"):
        return OfferRefused(f"Lambda refused the request. {said}")
    return OutcomeUnknown(f"Lambda failed. {said}")
