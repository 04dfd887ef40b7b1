"""A provider whose regions are each an API of their own, so that one's outage delays no other."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence, Set
from datetime import timedelta
from functools import cache

from skerry.offers.v1.offers_pb2 import Offer
from skerry_fleets.backends.protocol import (
    Backend,
    BackendError,
    Order,
    PartialListing,
    ProviderMachine,
)


class Regions:
    """A machine whose region is no longer configured can still be found and deleted."""

    def __init__(self, names: Sequence[str], open_region: Callable[[str], Backend]) -> None:
        self._in = cache(open_region)
        self._names = tuple(dict.fromkeys(names))
        self._configured = [self._in(name) for name in self._names]

    @property
    def listing_lag(self) -> timedelta:
        return self._configured[0].listing_lag

    @property
    def call_limit(self) -> timedelta:
        return self._configured[0].call_limit

    @property
    def may_repeat_at_once(self) -> bool:
        return self._configured[0].may_repeat_at_once

    async def create(self, order: Order) -> ProviderMachine:
        return await self._in(order.offer.region).create(order)

    async def find(self, id_: str, offer: Offer | None) -> ProviderMachine | None:
        if offer:
            return await self._in(offer.region).find(id_, offer)
        return next((machine for machine in await self.list() if machine.id == id_), None)

    async def list(self) -> Sequence[ProviderMachine]:
        machines: list[ProviderMachine] = []
        failures: dict[str, BackendError] = {}

        async def ask(name: str) -> None:
            try:
                machines.extend(await self._in(name).list())
            except BackendError as error:
                failures[name] = error

        await asyncio.gather(*map(ask, self._names))
        if not failures:
            return machines
        first = failures[min(failures)]
        if len(failures) == len(self._names):
            raise first
        raise PartialListing(str(first), machines, failures.keys()) from first

    async def delete(self, id_: str, offer: Offer | None) -> None:
        if offer:
            await self._in(offer.region).delete(id_, offer)
        else:
            await self._each(lambda one: one.delete(id_, None))

    async def tidy(self, clusters: Set[str]) -> None:
        await self._each(lambda one: one.tidy(clusters))

    async def _each(self, call: Callable[[Backend], Awaitable[None]]) -> None:
        """All are called, and then the first failure is raised."""
        for outcome in await asyncio.gather(*map(call, self._configured), return_exceptions=True):
            if outcome is not None:
                raise outcome
