"""Sampling all running jobs at once, and ending those whose GPUs have been idle for too long."""

from __future__ import annotations

import asyncio

from skerry_agent import clock, processes, scraping
from skerry_agent.attempt import Attempt
from skerry_agent.gpus import GpuFinder
from skerry_agent.idleness import Idleness
from skerry_agent.job_context import Subject
from skerry_agent.protocol import MAX_SCRAPES_BYTES, GpuSample, Sample
from skerry_agent.usage import Usage, usage_of


class _History:
    def __init__(self, subject: Subject) -> None:
        self.idleness = Idleness(subject["watch"]) if subject["watch"] else None
        self._last: tuple[float, float] | None = None

    def cpus(self, usage: Usage, now: float) -> float:
        then, used = self._last or (usage.birth_seconds, 0)
        self._last = now, usage.cpu_seconds
        return round(max(0, usage.cpu_seconds - used) / max(0.01, now - then), 3)


class Sampler:
    def __init__(self) -> None:
        self._finder = GpuFinder()
        self._histories: dict[str, _History] = {}

    async def take(self, attempts: list[Attempt], interval: float) -> list[Sample]:
        running = [(one, one.subject) for one in attempts if one.subject and not one.ending]
        subjects = [subject for _, subject in running]
        self._histories = {
            one.id: self._histories.get(one.id) or _History(subject) for one, subject in running
        }
        (usages, gpus, now), scrapes = await asyncio.gather(
            asyncio.to_thread(self._look, subjects), asyncio.gather(*map(_scrape, subjects))
        )
        samples: list[Sample] = []
        for (attempt, subject), usage, (scrape, error) in zip(running, usages, scrapes):
            history = self._histories.get(attempt.id) or _History(subject)
            own = [gpus[gpu_id] for gpu_id in subject["gpus"] if gpu_id in gpus]
            if history.idleness and (why := history.idleness.verdict(own, now, interval)):
                attempt.end_for_idleness(why)
            samples.append(
                {
                    "attempt_id": attempt.id,
                    "labels": attempt.labels,
                    "cpus": history.cpus(usage, now) if usage else None,
                    "memory_bytes": usage.memory_bytes if usage else None,
                    "gpus": own,
                    "scrape": scrape,
                    "scrape_error": error,
                }
            )
        _drop_the_largest(samples)
        return samples

    def _look(
        self, subjects: list[Subject]
    ) -> tuple[list[Usage | None], dict[str, GpuSample], float]:
        table = processes.scan()
        usages, now = [usage_of(subject, table) for subject in subjects], clock.boottime()
        return usages, self._finder.sample() if any(one["gpus"] for one in subjects) else {}, now


async def _scrape(subject: Subject) -> tuple[str | None, str]:
    watch = subject["watch"]
    return await scraping.scrape(watch) if watch and watch["metrics_port"] else (None, "")


def _drop_the_largest(samples: list[Sample]) -> None:
    room = MAX_SCRAPES_BYTES
    for sample in sorted(samples, key=lambda one: len(one["scrape"] or "")):
        room -= len(sample["scrape"] or "")
        if room < 0:
            sample["scrape"] = ""
            sample["scrape_error"] = "Its host's jobs serve too many metrics, and it the most."
