"""What is left of a backend that was taken out of config.yml while it still had machines."""

from collections.abc import Set
from datetime import timedelta
from typing import NoReturn

from skerry.offers.v1.offers_pb2 import Offer
from skerry_fleets.backends.protocol import Denied, Order


class UnconfiguredBackend:
    listing_lag = call_limit = timedelta(0)
    may_repeat_at_once = True

    def __init__(self, name: str) -> None:
        self._message = f"Backend {name} is no longer in config.yml. Put it back, and restart."

    async def create(self, order: Order) -> NoReturn:
        raise Denied(self._message)

    async def find(self, id_: str, offer: Offer | None) -> NoReturn:
        raise Denied(self._message)

    async def list(self) -> NoReturn:
        raise Denied(self._message)

    async def delete(self, id_: str, offer: Offer | None) -> NoReturn:
        raise Denied(self._message)

    async def tidy(self, clusters: Set[str]) -> NoReturn:
        raise Denied(self._message)
