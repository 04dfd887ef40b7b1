"""This gateway's lease, and what it knows of the others'."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from typing import NoReturn

import structlog
from sqlalchemy import text

from skerry_chassis.database import Database
from skerry_chassis.ids import new_id
from skerry_chassis.outages import report
from skerry_gateway.replicas.sharing import LEASE_SECONDS, Member, Phase, Sharing, was_left_behind

log = structlog.get_logger()

TOPIC = "gateways"
RENEW_SECONDS = 1.0
ANSWER_SECONDS = 2.0

# The rows that it returns are as they were before the renewal.
_RENEW = text("""
    WITH renewed AS (
        INSERT INTO gateways VALUES (:address, :process_id, now(), :phase, :has_envoy)
        ON CONFLICT (address) DO UPDATE SET process_id = excluded.process_id, renew_time = now(),
            phase = excluded.phase, has_envoy = excluded.has_envoy
    )
    SELECT CAST(process_id AS text), address, phase, has_envoy,
        CAST(extract(epoch FROM now() - renew_time) AS float8)
    FROM gateways
""")
_FORGET = text("""
    WITH gone AS (
        DELETE FROM gateways WHERE renew_time < now() - interval '10 minutes' RETURNING address
    )
    DELETE FROM route_views WHERE address IN (SELECT address FROM gone)
""")


class Lease:
    def __init__(self, database: Database, address: str) -> None:
        self.address = address
        self.sharing = Sharing()
        self.change_time = time.monotonic()
        self.phase = Phase.JOINING
        self.has_envoy: Callable[[], bool] = lambda: False
        self._database = database.separate_pool(connections=1)
        self._process_id = new_id()
        self._listeners: list[Callable[[], None]] = []
        self._announced: tuple[Phase, bool] | None = None
        self._end_time = math.inf
        self._renew_time = self._return_time = -math.inf
        self.last_live: frozenset[str] = frozenset()
        self.absences = 0  # How often rollouts have gone on without this gateway's Envoy.
        self._renewing = asyncio.Lock()

    def on_change(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    @property
    def has_lapsed(self) -> bool:
        return time.monotonic() >= self._end_time

    @property
    def is_live(self) -> bool:
        """With a margin, or at an outage the first to lapse would think itself alone in that."""
        return time.monotonic() < self._end_time - LEASE_SECONDS / 2 < math.inf

    def holder_of(self, instance_id: str) -> str | None:
        """It reads the clock, so that a gateway which was frozen claims nothing as it wakes."""
        return None if self.has_lapsed else self.sharing.holder_of(instance_id)

    def holds(self, instance_id: str) -> bool:
        return self.holder_of(instance_id) == self.address

    async def enter(self, phase: Phase) -> None:
        if self.phase is not Phase.LEFT:
            self.phase = phase
            await self.renew()

    async def keep(self) -> NoReturn:
        with self._database.signals.subscribe(TOPIC) as changes:
            while True:
                await self.renew()
                await changes.wait(RENEW_SECONDS)

    async def renew(self) -> None:
        async with self._renewing:
            try:
                async with asyncio.timeout(ANSWER_SECONDS):
                    sharing = await self._renew()
            except Exception as error:
                report("renewing the gateway's lease", error)
                if self.has_lapsed:
                    self._adopt(Sharing())
                return
            if self.sharing.live - sharing.live or not self.sharing.live:
                with contextlib.suppress(Exception):  # The next to see a gateway go will.
                    async with asyncio.timeout(ANSWER_SECONDS):
                        await self._database.execute(_FORGET)
            self.last_live = sharing.live
            self._adopt(sharing)

    async def _renew(self) -> Sharing:
        began, own = time.monotonic(), Member(self.address, self.phase, self.has_envoy(), 0)
        values = {**own._asdict(), "phase": own.phase.value, "process_id": self._process_id}
        rows = await self._database.execute(_RENEW, values)
        others = []
        for process_id, address, phase, has_envoy, silent in rows:
            if address != self.address:
                others.append(Member(address, Phase(phase), has_envoy, silent))
            elif self._announced and process_id != self._process_id:
                log.error("Another gateway has this SKERRY_ADVERTISE", address=address)
        # By our own clock, since a renewal whose answer was lost has changed our row.
        self.absences += was_left_behind(time.monotonic() - self._renew_time, others)
        if self.has_lapsed:
            self._adopt(Sharing())  # Hosts' states were withheld meanwhile, so all begin anew.
            self._return_time = began
        self._renew_time, self._end_time = began, began + LEASE_SECONDS
        if self._announced != (own.phase, own.has_envoy):
            self._announced = own.phase, own.has_envoy
            self._database.signals.publish({TOPIC})
        return Sharing.among([own, *(self._excused(one, began) for one in others)])

    def _excused(self, other: Member, now: float) -> Member:
        """After an outage of the database, those who were live get time to return too."""
        if other.address not in self.last_live:
            return other
        return other._replace(silent_seconds=min(other.silent_seconds, now - self._return_time))

    def _adopt(self, sharing: Sharing) -> None:
        if sharing != self.sharing:
            self.sharing, self.change_time = sharing, time.monotonic()
            log.info("gateways", holders=sorted(sharing.holders), routers=sorted(sharing.routers))
            for listener in self._listeners:
                listener()
