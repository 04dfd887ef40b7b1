"""Running jobs' hardware figures and their own metrics, as one page for Prometheus."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Final

from skerry.common.v1.internal_pb2 import Reading
from skerry_metering.scrapes import OWN_LABELS, BadScrape, Family, read_scrape, unpacked

# For one batch. Fleets waits 5 s for it to be stored.
READING_SECONDS: Final = 2

# Fields of a sample, and of its GPUs, with what Prometheus is told of each.
_OF_JOBS: Final = {
    "cpus": "How many CPUs the job keeps busy.",
    "memory_bytes": "The memory of the job's processes.",
}
_OF_GPUS: Final = {
    "utilization_percent": "The part of the time in which the GPU is at work.",
    "memory_bytes": "The GPU's memory in use.",
    "temperature_celsius": "The GPU's temperature.",
    "power_watts": "The power that the GPU draws.",
}
_UP: Final = "Whether the job's own metrics are on this page. `skerry metrics` says why not."


def with_verdict(reading: Reading) -> Reading:
    """A scrape that cannot be read is dropped, so that it is read only once."""
    if reading.packed_scrape:
        try:
            read_scrape(reading.packed_scrape)
        except BadScrape as error:
            reading.packed_scrape, reading.scrape_error = b"", str(error)
    return reading


def judge_all(readings: Sequence[Reading], clock: Callable[[], float] = time.monotonic) -> None:
    """The smallest scrapes first, so that only the largest lose by there being too much to read."""
    end = clock() + READING_SECONDS
    scraped = [one for one in readings if one.packed_scrape]
    for reading in sorted(scraped, key=lambda one: len(unpacked(one.packed_scrape))):
        if clock() < end:
            with_verdict(reading)
        else:
            reading.packed_scrape = b""
            reading.scrape_error = "Jobs serve more metrics than can be read, and it the most."


def page(readings: Sequence[Reading]) -> bytes:
    # By their labels. A run that has just ended may have those of its successor.
    jobs = {_labels(one): one for one in sorted(readings, key=lambda r: r.sample.time.seconds)}
    parts = [(job, family) for job in sorted(jobs) for family in _families(jobs[job])]
    claims: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for _, family in parts:
        for name in family.names:
            claims[name].add((family.name, family.kind))
    groups: dict[str, list[str]] = {}
    for job, family in parts:
        # A name has one type on a page. Where jobs disagree it has none, and no value is lost.
        is_agreed = all(len(claims[name]) == 1 for name in family.names)
        if is_agreed and family.name not in groups:
            groups[family.name] = [f"# HELP {family.name} {family.help}\n"] * bool(family.help)
            groups[family.name].append(f"# TYPE {family.name} {family.kind}\n")
        for (name, labels), value in family.series.items():
            line = f"{name}{{{job}{labels}}} {value}\n"
            groups.setdefault(family.name if is_agreed else name, []).append(line)
    return "".join(line for lines in groups.values() for line in lines).encode()


def _labels(job: Reading) -> str:
    values = job.project, job.run_name, job.replica, job.node
    return ",".join(f'{name}="{value}"' for name, value in zip(OWN_LABELS, values, strict=True))


def _families(reading: Reading) -> Iterator[Family]:
    yield from _hardware(reading)
    if reading.is_scraped:
        yield _gauge("job_scrape_up", _UP, {"": not reading.scrape_error})
    if reading.packed_scrape:
        yield from read_scrape(reading.packed_scrape)


def _hardware(reading: Reading) -> Iterator[Family]:
    sample = reading.sample
    for field, value in sample.ListFields():
        if field.name in _OF_JOBS:
            yield _gauge(f"job_{field.name}", _OF_JOBS[field.name], {"": value})
    for name, meaning in _OF_GPUS.items():
        values = {
            f',gpu="{position}"': value
            for position, gpu in enumerate(sample.gpus)
            for field, value in gpu.ListFields()
            if field.name == name
        }
        if values:
            yield _gauge(f"gpu_{name}", meaning, values)


def _gauge(name: str, meaning: str, values: dict[str, float]) -> Family:
    series = {(f"skerry_{name}", labels): f"{value:.15g}" for labels, value in values.items()}
    return Family(f"skerry_{name}", "gauge", meaning, series)
