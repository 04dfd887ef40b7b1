"""Calls to a provider, kept few enough for it and short enough for us."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence, Set
from datetime import timedelta

from skerry.offers.v1.offers_pb2 import Offer
from skerry_chassis.outages import backoff, report
from skerry_fleets.backends.protocol import (
    Backend,
    BackendError,
    NotYet,
    OfferRefused,
    Order,
    OutcomeUnknown,
    ProviderMachine,
    RegionUnusable,
    Throttled,
)

CONCURRENT_CALLS = 16
TURN_SECONDS = 10.0
LONGEST_PAUSE_SECONDS = 60.0
# After so many, the fault is in the settings and not in each of thousands of offers.
REFUSALS_IN_A_ROW = 5
# Leaves a backend time to notice its own limit, and to say more than we could.
_SLACK = timedelta(seconds=5)

Clock = Callable[[], float]
_Listing = asyncio.Task[Mapping[str, ProviderMachine]]


class _Pause:
    """A wait that doubles with each failure in a row."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._failures = 0
        self._until = 0.0
        self._cause = ""

    def check(self) -> None:
        if (left := self._until - self._clock()) > 0:
            raise Throttled(self._cause, timedelta(seconds=left))

    def failed(self, cause: str, at_least: timedelta | None = None) -> None:
        now = self._clock()
        if now >= self._until:  # Calls that fail together count once.
            self._until = now + backoff(self._failures, 0.5, LONGEST_PAUSE_SECONDS)
            self._failures += 1
        if at_least:
            self._until = max(self._until, now + min(at_least.total_seconds(), 3600))
        self._cause = cause

    def succeeded(self) -> None:
        self._failures = 0


class BoundedBackend:
    """A backend for many callers at once.

    Creates, deletes and listings wait apart, so slow creates keep no machine billing. A call that
    is held back fails as Throttled. One machine's failure holds back no other.
    """

    def __init__(
        self,
        backend: Backend,
        concurrent_calls: int = CONCURRENT_CALLS,
        turn_seconds: float = TURN_SECONDS,
        clock: Clock = time.monotonic,
    ) -> None:
        self._backend = backend
        self._turn_seconds = turn_seconds
        self._creates = asyncio.Semaphore(concurrent_calls)
        self._deletes = asyncio.Semaphore(concurrent_calls)
        self._throttling = _Pause(clock)
        self._failed_listings = _Pause(clock)
        self._refusals = 0
        self._listing = asyncio.Lock()
        self._next_listing: _Listing | None = None
        self._listings: set[_Listing] = set()

    @property
    def listing_lag(self) -> timedelta:
        return self._backend.listing_lag

    @property
    def call_limit(self) -> timedelta:
        one_call = self._backend.call_limit + _SLACK
        return one_call + max(one_call, timedelta(seconds=self._turn_seconds))

    @property
    def may_repeat_at_once(self) -> bool:
        return self._backend.may_repeat_at_once

    async def create(self, order: Order) -> ProviderMachine:
        async with self._turn(self._creates), self._call():
            try:
                machine = await self._backend.create(order)
            except OfferRefused as error:
                self._refusals += 1
                if self._refusals >= REFUSALS_IN_A_ROW:
                    raise RegionUnusable(str(error)) from None
                raise
            self._refusals = 0
            return machine

    async def delete(self, id_: str, offer: Offer | None) -> None:
        async with self._turn(self._deletes), self._call():
            await self._backend.delete(id_, offer)

    async def tidy(self, clusters: Set[str]) -> None:
        async with self._turn(self._deletes), self._call():
            await self._backend.tidy(clusters)

    async def find(self, id_: str, offer: Offer | None) -> ProviderMachine | None:
        return (await self._shared_listing()).get(id_)

    async def list(self) -> Sequence[ProviderMachine]:
        return tuple((await self._shared_listing()).values())

    async def _shared_listing(self) -> Mapping[str, ProviderMachine]:
        """One that begins after this call did: an earlier one may predate the caller's create."""
        if self._next_listing is None:
            self._next_listing = asyncio.create_task(self._list_in_turn())
            self._listings.add(self._next_listing)
            self._next_listing.add_done_callback(self._forget)
        return await asyncio.shield(self._next_listing)

    async def _list_in_turn(self) -> Mapping[str, ProviderMachine]:
        async with self._listing:
            self._next_listing = None
            self._failed_listings.check()
            self._throttling.check()
            try:
                async with self._call():
                    machines = await self._backend.list()
            except BackendError as error:
                self._failed_listings.failed(str(error))
                raise
            self._failed_listings.succeeded()
            return {machine.id: machine for machine in machines}

    def _forget(self, listing: _Listing) -> None:
        self._listings.discard(listing)
        if not listing.cancelled():
            listing.exception()  # Its callers may all have left.

    @contextlib.asynccontextmanager
    async def _turn(self, turns: asyncio.Semaphore) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._turn_seconds):
                await turns.acquire()
        except TimeoutError:
            raise NotYet("The backend is busy with other machines.") from None
        try:
            self._throttling.check()
            yield
        finally:
            turns.release()

    @contextlib.asynccontextmanager
    async def _call(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout((self._backend.call_limit + _SLACK).total_seconds()):
                yield
        except NotYet:
            raise
        except Throttled as error:
            self._throttling.failed(str(error), error.retry_after)
            raise
        except BackendError:
            raise
        except TimeoutError:
            raise OutcomeUnknown("The backend did not answer in time.") from None
        except Exception as error:
            report("backend call", error)
            raise OutcomeUnknown(
                f"The backend failed with {type(error).__name__}. See the fleets log."
            ) from error
        self._throttling.succeeded()
