"""Calling AWS through boto3, in threads of the backend's own, and sorting its errors."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Final

from skerry_chassis.times import utc_now
from skerry_fleets.backends.cloud import MOST_PAGES, Account
from skerry_fleets.backends.messages import missing_extra, sentence
from skerry_fleets.backends.pacing import Pace, retry_after
from skerry_fleets.backends.protocol import (
    BackendError,
    Denied,
    NoCapacity,
    NoQuota,
    NotYet,
    OfferRefused,
    OutcomeUnknown,
    RegionUnusable,
    Throttled,
)

THREADS: Final = 32
# The regions' first calls come together, and each search may wait for a metadata service.
SEARCH_AGAIN_SECONDS: Final = 5.0

_NO_CAPACITY: Final = {
    *("InsufficientInstanceCapacity", "InsufficientCapacity", "InsufficientHostCapacity"),
    *("UnfulfillableCapacity", "SpotMaxPriceTooLow", "Unsupported"),
    "InsufficientFreeAddressesInSubnet",
}
_THROTTLED: Final = {"RequestLimitExceeded", "Throttling", "ThrottlingException"}
_BAD_CREDENTIALS: Final = {
    *("AuthFailure", "InvalidClientTokenId", "SignatureDoesNotMatch", "RequestExpired"),
    *("ExpiredToken", "ExpiredTokenException", "UnrecognizedClientException", "Blocked"),
}
_FORBIDDEN: Final = {
    *("UnauthorizedOperation", "AccessDenied", "AccessDeniedException"),
    *("OptInRequired", "PendingVerification"),
}
# Of what we have only just made, which reads have yet to show.
_NOT_SEEN_YET: Final = {"InvalidGroup.NotFound", "InvalidPlacementGroup.Unknown"}
_NO_CREDENTIALS: Final = (
    "No AWS credentials were found. Give the server's user some (`aws configure`, the "
    "environment or a role), or set `access_key` and `secret_key` in config.yml."
)

Json = Mapping[str, Any]


class Sdk:
    def __init__(self, account: Account) -> None:
        self.threads = ThreadPoolExecutor(THREADS, "aws")
        self._account = account
        self._lock = threading.Lock()  # A session is for one thread at a time.
        self._clients: dict[tuple[str, str], Any] = {}
        self._session: Any = None
        self._search_time = float("-inf")

    def client(self, service: str, region: str) -> Any:
        if client := self._clients.get(key := (service, region)):
            return client
        with self._lock:
            if key not in self._clients:
                self._clients[key] = self._open(service, region)
            return self._clients[key]

    def look_again(self) -> None:
        """The credentials were refused, and may have been replaced since they were read."""
        with self._lock, contextlib.suppress(Exception):  # The refusal is what is reported.
            if (new := self._search()) and _keys(new) != _keys(self._session):
                self._session, self._clients = new, {}

    def _open(self, service: str, region: str) -> Any:
        from botocore.config import Config

        seconds = self._account.request_seconds
        # The SDK would retry a stock-out, which comes as a server's error.
        config = Config(
            retries={"total_max_attempts": 1},
            connect_timeout=min(seconds, 10),
            read_timeout=seconds,
            max_pool_connections=THREADS,
        )
        endpoint = self._account.options.get("endpoint")
        return self._logged_in().client(service, region, endpoint_url=endpoint, config=config)

    def _logged_in(self) -> Any:
        self._session = self._session or self._search()
        if self._session is None:
            raise Denied(_NO_CREDENTIALS)
        return self._session

    def _search(self) -> Any:
        """A session that has credentials. None if there is none, or it is too soon to look."""
        import boto3

        if time.monotonic() < self._search_time:
            return None
        options = self._account.options
        session = boto3.Session(
            options.get("access_key"),
            options.get("secret_key"),
            profile_name=options.get("profile"),
        )
        has_credentials = session.get_credentials()
        self._search_time = time.monotonic() + SEARCH_AGAIN_SECONDS
        return session if has_credentials else None


def _keys(session: Any) -> object:
    return session.get_credentials().get_frozen_credentials()


class Calls:
    """To one region, within the limits that it has for an account."""

    def __init__(self, sdk: Sdk, region: str) -> None:
        self.region = region
        self._sdk = sdk
        self._reads, self._writes, self._launches = Pace(10, 50), Pace(5, 50), Pace(2, 5)

    async def ec2(self, action: str, tolerate: Collection[str] = (), **request: Any) -> Json:
        """The reply is empty where the error's code is one to tolerate."""
        pace = self._reads if action.startswith("describe") else self._writes
        await (self._launches if action == "run_instances" else pace).turn()
        return await self._call("ec2", action, tolerate, request)

    async def every(self, action: str, key: str, **filters: Collection[str]) -> list[Json]:
        """All pages of a description. A filter's name has `_` for `-`, and `tag_` for `tag:`."""
        found: list[Json] = []
        request: dict[str, Any] = {
            "Filters": [
                {"Name": name.replace("tag_", "tag:").replace("_", "-"), "Values": list(values)}
                for name, values in filters.items()
            ]
        }
        if action == "describe_spot_price_history":
            request["StartTime"] = utc_now()  # Only the prices that hold now.
        if action == "describe_instances":
            request["MaxResults"] = 1000
        for _ in range(MOST_PAGES):
            page = await self.ec2(action, **request)
            if key not in page:
                raise OutcomeUnknown(f"AWS's answer in {self.region} has no {key}.")
            found += page[key]
            if not page.get("NextToken"):
                return found
            request["NextToken"] = page["NextToken"]
        raise OutcomeUnknown(f"AWS's {key} in {self.region} do not end.")

    async def parameter(self, name: str) -> str:
        """Empty if there is none."""
        reply = await self._call("ssm", "get_parameter", ["ParameterNotFound"], {"Name": name})
        return str(reply["Parameter"]["Value"]) if reply else ""

    async def _call(
        self, service: str, action: str, tolerate: Collection[str], request: Json
    ) -> Json:
        return await asyncio.get_running_loop().run_in_executor(
            self._sdk.threads, self._call_in_thread, service, action, tolerate, request
        )

    def _call_in_thread(
        self, service: str, action: str, tolerate: Collection[str], request: Json
    ) -> Json:
        try:
            from botocore import exceptions as errors
            from botocore.parsers import ResponseParserError

            client = self._sdk.client(service, self.region)
        except ImportError:
            raise Denied(missing_extra("aws", "boto3")) from None
        except (errors.BotoCoreError, errors.ClientError) as error:
            raise _unusable_credentials(error) from None
        try:
            reply: Json = getattr(client, action)(**request)
        except errors.ClientError as error:
            if error.response.get("Error", {}).get("Code") in tolerate:
                return {}
            if error.response.get("Error", {}).get("Code") in _BAD_CREDENTIALS:
                self._sdk.look_again()
            raise _sorted(error.response, error.operation_name, self.region) from None
        except errors.SSLError as error:  # It may have come after the request was sent.
            raise OutcomeUnknown(f"TLS to AWS failed: {sentence(error)}") from None
        except errors.ConnectionError:
            raise RegionUnusable(
                f"AWS could not be reached in {self.region}. Check `regions`, and the network."
            ) from None
        except (errors.HTTPClientError, errors.IncompleteReadError, ResponseParserError) as error:
            raise OutcomeUnknown(
                f"AWS gave no answer in {self.region} ({type(error).__name__})."
            ) from None
        except errors.ParamValidationError as error:
            raise OfferRefused(f"The request to AWS is not valid: {sentence(error)}") from None
        except errors.BotoCoreError as error:
            raise _unusable_credentials(error) from None
        return reply


def _unusable_credentials(error: Exception) -> Denied:
    return Denied(f"The AWS credentials cannot be used: {sentence(error)} Renew or correct them.")


def _sorted(response: Json, operation: str, region: str) -> BackendError:
    error, about = response.get("Error", {}), response.get("ResponseMetadata", {})
    code, status = str(error.get("Code")), about.get("HTTPStatusCode", 500)
    words = str(error.get("Message") or "").partition(" Encoded authorization")[0]
    said = sentence(f"{code}: {words}" if words else code)
    if code in _NO_CAPACITY:
        return NoCapacity(f"AWS has none in {region}. {said}")
    if code in _THROTTLED or status == 429:
        pause = retry_after(about.get("HTTPHeaders", {}).get("retry-after"))
        return Throttled(f"AWS asks for fewer calls in {region}.", pause)
    if status >= 500:
        return OutcomeUnknown(f"AWS failed at {operation} in {region}. {said}")
    if code.endswith(("LimitExceeded", "CountExceeded")):
        return NoQuota(f"Raise the account's quota in {region}. {said}")
    if code in _NOT_SEEN_YET:
        return NotYet("AWS has yet to show the group that was made for it.")
    # A region that the account has not enabled answers as if the credentials were wrong.
    if code in _BAD_CREDENTIALS:
        return RegionUnusable(
            f"AWS refused the credentials in {region}. Correct them, or enable the region. {said}"
        )
    if code in _FORBIDDEN:
        return RegionUnusable(
            f"AWS does not allow {operation} in {region}. See docs/aws.md for the policy. {said}"
        )
    return OfferRefused(f"AWS refused {operation} in {region}. {said}")
