"""Keeping a record of how calls to each backend have gone, for `skerry backend list`."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from datetime import datetime

from sqlalchemy import select

from skerry_chassis.database import Database
from skerry_chassis.outages import report
from skerry_chassis.times import utc_now
from skerry_fleets.backends.protocol import BackendError, Denied, OfferRefused
from skerry_fleets.tables import backend_health

_ALL = select(backend_health)


@dataclass(frozen=True)
class Record:
    backend: str
    listing_error: str | None = None  # None until it has been listed.
    # Why its last launch was denied, if it was.
    denial: str = ""
    last_error: str = ""
    last_error_time: datetime | None = None


class Health:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def begin(self, backends: Iterable[str]) -> None:
        """A start may bring new credentials, so what the old ones met no longer stands."""
        known = await self.records()
        fresh = [
            replace(known.get(name, Record(name)), listing_error=None, denial="")
            for name in backends
        ]
        async with self._database.transaction() as tx:
            tx.upsert(backend_health, [asdict(one) for one in fresh])

    async def records(self) -> dict[str, Record]:
        return {row[0]: Record(*row) for row in await self._database.execute(_ALL)}

    async def listed(self, backend: str, error: BackendError | None = None) -> None:
        await self._note(backend, error, {"listing_error": str(error or "")})

    async def launched(self, backend: str, error: BackendError | None = None) -> None:
        is_denial = isinstance(error, Denied) and not isinstance(error, OfferRefused)
        await self._note(backend, error, {"denial": str(error) if is_denial else ""})

    async def _note(self, backend: str, error: Exception | None, news: dict[str, object]) -> None:
        """It never fails, since what the call did is yet to be recorded."""
        try:
            old = asdict((await self.records()).get(backend, Record(backend)))
            is_news = not news.items() <= old.items()
            if error and (is_news or str(error) != old["last_error"]):
                news |= {"last_error": str(error), "last_error_time": utc_now()}
            elif not is_news:
                return
            async with self._database.transaction() as tx:
                tx.update(backend_health, [{"backend": backend, **news}])
        except Exception as failure:
            report("recording a backend's health", failure)
