"""Jobs' samples, as lines of bars."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any

from skerry.common.v1.samples_pb2 import GpuSample
from skerry.metering.v1.metrics_pb2 import JobMetrics
from skerry_cli.output import Screen
from skerry_cli.text import printable
from skerry_cli.views.charts import sparkline
from skerry_cli.views.layout import Row, table
from skerry_cli.views.values import ABSENT, age, byte_count

_OTHER_COLUMNS = 44

Figure = tuple[str, str, Callable[[Any], str], float]
# Each has a title, a field, a format, and the least that a full bar stands for.
_OF_JOBS: list[Figure] = [
    ("CPUs", "cpus", "{:.2f}".format, 1),
    ("Memory", "memory_bytes", byte_count, 1),
]
_OF_GPUS: list[Figure] = [
    ("use", "utilization_percent", "{:.0f}%".format, 100),
    ("memory", "memory_bytes", byte_count, 1),
    ("temperature", "temperature_celsius", "{:.0f} C".format, 100),
    ("power", "power_watts", "{:.0f} W".format, 1),
]


def metrics_table(jobs: Sequence[JobMetrics], now: datetime, screen: Screen) -> Iterator[str]:
    for job in jobs:
        first, last = age(job.samples[0].time, now), age(job.samples[-1].time, now)
        yield f"Replica {job.replica}, node {job.node}: from {first} to {last} ago"
        yield from table(["", "LATEST", "PEAK", "HISTORY"], list(_rows(job, screen)), screen)
        if job.scrape_error:
            yield printable(job.scrape_error, screen.encoding)
        yield ""


def _rows(job: JobMetrics, screen: Screen) -> Iterator[Row]:
    yield from (_row(figure, "", job.samples, screen) for figure in _OF_JOBS)
    gpu_ids = dict.fromkeys(gpu.id for sample in job.samples for gpu in sample.gpus)
    for number, gpu_id in enumerate(gpu_ids):
        own = [next((g for g in one.gpus if g.id == gpu_id), GpuSample()) for one in job.samples]
        yield from (_row(figure, f"GPU {number} ", own, screen) for figure in _OF_GPUS)


def _row(figure: Figure, owner: str, samples: Sequence[Any], screen: Screen) -> Row:
    title, field, write, least_top = figure
    values = [getattr(one, field) if one.HasField(field) else None for one in samples]
    peak = max((value for value in values if value is not None), default=None)
    drawn = sparkline(values, max(peak or 0, least_top), screen)
    width = max(8, screen.columns - _OTHER_COLUMNS) if screen.columns else len(drawn)
    latest, most = (ABSENT if one is None else write(one) for one in (values[-1], peak))
    return Row([owner + title, latest, most, drawn[-width:]])
