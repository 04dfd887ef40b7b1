"""A service's metrics, in Prometheus's format."""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from typing import Final

import prometheus_client as client
from prometheus_client.core import GaugeMetricFamily, Metric

from skerry_chassis.database import Database
from skerry_chassis.metrics import DECLARED, Census, Gauge, Meter
from skerry_chassis.outages import report

FRESH_SECONDS: Final = 5
READING_SECONDS: Final = 5
MOST_SERIES: Final = 2000
THE_REST: Final = "(other)"


class Exposition:
    def __init__(self, component: str, database: Database, censuses: Sequence[Census]) -> None:
        self._component = component
        self._database = database
        self._censuses = censuses
        self._gauges: list[Gauge] = []
        self._stale_time = -math.inf
        self._reading = asyncio.Lock()
        client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = client.CollectorRegistry()
        client.ProcessCollector(registry=self._registry)
        for meter in DECLARED:
            meter.recorder = self._recorder(meter)

    async def page(self) -> bytes:
        async with self._reading:
            if time.monotonic() >= self._stale_time:
                self._gauges = await self._read()
                self._stale_time = time.monotonic() + FRESH_SECONDS
        return await asyncio.to_thread(client.generate_latest, self)

    def collect(self) -> Iterator[Metric]:
        for family in (*self._registry.collect(), *map(_family, self._gauges)):
            family.samples = [
                one._replace(labels={"component": self._component, **one.labels})
                for one in family.samples
            ]
            yield family

    def _recorder(self, meter: Meter) -> client.Counter | client.Histogram:
        what = (meter.name, meter.meaning, meter.labels)
        if meter.buckets:
            return client.Histogram(*what, buckets=meter.buckets, registry=self._registry)
        return client.Counter(*what, registry=self._registry)

    async def _read(self) -> list[Gauge]:
        """What cannot be read is missing, never old or zero."""
        up = Gauge("skerry_database_up", "Whether the figures in PostgreSQL could be read.", ())
        gauges = [up]
        try:
            async with asyncio.timeout(READING_SECONDS):
                for census in self._censuses:
                    gauges += await census(self._database)
        except Exception as error:
            report("reading metrics", error)
            up.add(0)
        else:
            up.add(1)
        return gauges


def _family(gauge: Gauge) -> Metric:
    family = GaugeMetricFamily(gauge.name, gauge.meaning, labels=gauge.labels)
    largest_first = sorted(gauge.values.items(), key=lambda one: (-one[1], one[0]))
    for labels, value in largest_first[:MOST_SERIES]:
        family.add_metric(labels, value)
    if rest := largest_first[MOST_SERIES:]:
        family.add_metric([THE_REST] * len(gauge.labels), sum(value for _, value in rest))
    return family
