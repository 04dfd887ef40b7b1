"""Calling Compute Engine, following its operations, and sorting its errors."""

from collections.abc import AsyncIterator, Collection
from typing import Final

from skerry_fleets.backends.cloud import MOST_PAGES, Account, understanding
from skerry_fleets.backends.gcp.credentials import Credentials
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

GOOGLE: Final = "Google Cloud"
API: Final = "https://compute.googleapis.com/compute/v1"
WAITS: Final = 3


class Calls:
    def __init__(self, account: Account) -> None:
        self._rest = Rest(GOOGLE, account.options.get("endpoint", API), account.request_seconds)
        self._credentials = Credentials(account)
        # Well within the 1,500 a minute that a project has for each group of methods.
        self._pace = Pace(10, 50)

    async def project(self) -> str:
        """Its path."""
        return f"projects/{(await self._credentials.login()).project}"

    async def call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        tolerate: Collection[int] = (),
        **query: str | int,
    ) -> Json:
        """The reply is empty where its status is one to tolerate."""
        headers = (await self._credentials.login()).headers
        await self._pace.turn()
        reply = await self._rest.send(method, path, headers, body, query)
        if reply.status == 200 and "kind" in reply.body:
            return reply.body
        if reply.status in tolerate and reply.error:
            return {}
        if reply.status == 401:
            self._credentials.forget()
        raise _refusal(reply)

    async def pages(self, path: str, **query: str) -> AsyncIterator[Json]:
        for _ in range(MOST_PAGES):
            yield (page := await self.call("GET", path, None, (), maxResults=500, **query))
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]
        raise OutcomeUnknown(f"{GOOGLE}'s listing does not end.")

    async def finish(self, scope: str, operation: Json) -> bool:
        """Whether it is known to be done. It raises only if the operation itself has failed."""
        for _ in range(WAITS):
            if operation.get("status") == "DONE":
                break
            try:
                path = f"{scope}/operations/{operation.get('name')}/wait"
                operation = await self.call("POST", path)
            except OutcomeUnknown:
                continue  # A wait may outlast our timeout.
            except BackendError:
                return False
        with understanding(GOOGLE):
            for error in operation.get("error", {}).get("errors", ()):
                if error["code"] != "RESOURCE_ALREADY_EXISTS":
                    raise _failure(error, operation.get("httpErrorStatusCode", 500))
        return operation.get("status") == "DONE"


def _failure(error: Json, status: int) -> BackendError:
    """An operation's codes are a reply's reasons in another case."""
    reason, said = error["code"].replace("_", "").lower(), error.get("message", error["code"])
    return _sorted(status, reason, sentence(said), Reply(status, {}, None))


def _refusal(reply: Reply) -> BackendError:
    causes = reply.error.get("errors")
    cause = causes[0] if isinstance(causes, list) and causes and isinstance(causes[0], dict) else {}
    reason = str(cause.get("reason")).replace("_", "").lower()
    said = sentence(reply.error.get("message") or f"It answered {reply.status}")
    return _sorted(reply.status, reason, said, reply)


def _sorted(status: int, reason: str, said: str, reply: Reply) -> BackendError:
    if reason.startswith("zoneresourcepoolexhausted"):
        return NoCapacity(f"{GOOGLE} has none. {said}")
    if reason == "quotaexceeded":
        return NoQuota(f"Raise the project's quota. {said}")
    if reason.endswith(("ratelimitexceeded", "rateexceeded")) or status == 429:
        return Throttled(f"{GOOGLE} asks for fewer calls.", reply.retry_after)
    if reason == "resourcenotready":
        return NotYet(said)
    if status == 401:
        return Denied(f"{GOOGLE} refused the credentials. Renew or correct them. {said}")
    if status == 403 and "location" not in f"{reason} {said.lower()}":
        return Denied(f"{GOOGLE} does not allow it. See docs/gcp.md for the role. {said}")
    if 400 <= status < 500 and status != 408:
        return OfferRefused(f"{GOOGLE} refused the request. {said}")
    return OutcomeUnknown(f"{GOOGLE} failed. {said}")
