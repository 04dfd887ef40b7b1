"""Adding up a period: whole days come from the totals, and the rest from the spans."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Final

from skerry.metering.v1 import metering_pb2 as api
from skerry.metering.v1.metering_pb2 import CostGroup, CostReport
from skerry.money import format_usd
from skerry_chassis.charging import MICROS_PER_HOUR
from skerry_metering.ledger import Span
from skerry_metering.periods import Period
from skerry_metering.rollups import Sums, sums_of

# The label of a span, and the column of the totals, that each grouping goes by.
LABELS: Final[Mapping[int, str]] = {
    api.COST_GROUPING_RUN: "run_name",
    api.COST_GROUPING_USER: "user_name",
    api.COST_GROUPING_PROJECT: "project",
    api.COST_GROUPING_FLEET: "fleet",
    api.COST_GROUPING_BACKEND: "backend",
    api.COST_GROUPING_GPU: "gpu_model",
    api.COST_GROUPING_TAG: "tags",
    api.COST_GROUPING_DAY: "day",
}
OF_RUNS_ONLY: Final = ("run_name", "user_name", "tags")


@dataclass
class _Tally:
    runs: Sums = field(default_factory=Sums)
    instances: Sums = field(default_factory=Sums)

    def add(self, is_run: bool, sums: Sums) -> None:
        (self.runs if is_run else self.instances).add(sums)

    @property
    def is_empty(self) -> bool:
        """It may still have samples, from another part of a day."""
        return not (self.runs.cost_nanos or self.runs.gpu_micros or self.instances.cost_nanos)

    @property
    def idle_gpu_nanos(self) -> int:
        """Samples are kept by whole days, so part of a day has its part of theirs."""
        runs = self.runs
        part = runs.idle_gpu_nanos * runs.gpu_micros // max(1, runs.sampled_micros, runs.gpu_micros)
        return min(part, runs.cost_nanos)

    @property
    def gpu_utilization_percent(self) -> float | None:
        runs = self.runs
        if not (runs.sampled_micros and runs.gpu_micros):
            return None
        return round(100 * runs.busy_micros / runs.sampled_micros, 1)


class Report:
    def __init__(self, label: str, tag: str = "") -> None:
        self.label = label
        self._tag = tag
        self._whole = _Tally()
        self._days: dict[str, _Tally] = defaultdict(_Tally)
        self._groups: dict[tuple[str, str], _Tally] = defaultdict(_Tally)
        self._hourly_nanos = 0

    def add_to_day(self, day: str, is_run: bool, sums: Sums) -> None:
        self._whole.add(is_run, sums)
        self._days[day].add(is_run, sums)

    def add_to_group(self, value: str, run_id: str, is_run: bool, sums: Sums) -> None:
        if is_run or self.label not in OF_RUNS_ONLY:
            key = self._of_tags(value) if self.label == "tags" else value
            self._groups[key, run_id if self.label == "run_name" else ""].add(is_run, sums)

    def add_span(self, span: Span, period: Period) -> None:
        is_run = span.run_id is not None
        if span.end_time is None and not is_run:
            self._hourly_nanos += span.hourly_nanos
        for part in span.slices(period.start, period.end):
            day, sums = part.day.isoformat(), sums_of(span, part)
            self.add_to_day(day, is_run, sums)
            value = day if self.label == "day" else getattr(span, self.label)
            self.add_to_group(value, span.run_id or "", is_run, sums)

    def shown(self, limit: int) -> CostReport:
        runs, total = self._whole.runs, self._whole.instances.cost_nanos
        has_idle = self.label not in OF_RUNS_ONLY
        ranked = sorted(
            (pair for pair in self._groups.items() if not pair[1].is_empty), key=itemgetter(0)
        )
        if self.label != "day":
            ranked.sort(key=lambda pair: -_cost(pair[1], has_idle))
        return CostReport(
            total_usd=format_usd(total),
            runs_usd=format_usd(runs.cost_nanos),
            idle_usd=format_usd(total - runs.cost_nanos),
            idle_gpus_usd=format_usd(self._whole.idle_gpu_nanos),
            estimated_usd=format_usd(runs.estimated_nanos),
            hourly_usd=format_usd(self._hourly_nanos),
            gpu_hours=runs.gpu_micros / MICROS_PER_HOUR,
            gpu_utilization_percent=self._whole.gpu_utilization_percent,
            groups=[_group(*key, tally, has_idle) for key, tally in ranked[:limit]],
            total_groups=len(ranked),
            days=[
                _group(day, "", self._days[day], True)
                for day in sorted(self._days)
                if not self._days[day].is_empty
            ],
        )

    def _of_tags(self, packed: str) -> str:
        tags: dict[str, str] = json.loads(packed or "{}")
        return tags.get(self._tag, "") if self._tag else ", ".join(map("=".join, tags.items()))


def _cost(tally: _Tally, has_idle: bool) -> int:
    return (tally.instances if has_idle else tally.runs).cost_nanos


def _group(key: str, run_id: str, tally: _Tally, has_idle: bool) -> CostGroup:
    return CostGroup(
        key=key,
        run_id=run_id,
        cost_usd=format_usd(cost := _cost(tally, has_idle)),
        idle_usd=format_usd(cost - tally.runs.cost_nanos),
        gpu_hours=tally.runs.gpu_micros / MICROS_PER_HOUR,
        gpu_utilization_percent=tally.gpu_utilization_percent,
    )
