"""How closed spans and samples move the totals. Open spans accrue when they are read."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Final, NamedTuple

from skerry.common.v1.internal_pb2 import Reading
from skerry_chassis.charging import cost_nanos
from skerry_metering.ledger import Amount, Slice, Span

IDLE_GPU_PERCENT: Final = 5
NEVER: Final = datetime(9000, 1, 1, tzinfo=UTC)


@dataclass
class Sums:
    cost_nanos: int = 0
    estimated_nanos: int = 0
    gpu_micros: int = 0
    # From samples: the GPU time that they cover, the part of it at work, and idle GPUs' cost.
    sampled_micros: int = 0
    busy_micros: int = 0
    idle_gpu_nanos: int = 0

    def add(self, other: "Sums", sign: int = 1) -> None:
        self.cost_nanos += sign * other.cost_nanos
        self.estimated_nanos += sign * other.estimated_nanos
        self.gpu_micros += sign * other.gpu_micros
        self.sampled_micros += sign * other.sampled_micros
        self.busy_micros += sign * other.busy_micros
        self.idle_gpu_nanos += sign * other.idle_gpu_nanos


class ProjectDay(NamedTuple):
    project: str
    day: date
    is_run: bool  # Else it is the whole cost of instances.
    user_name: str
    fleet: str
    backend: str
    gpu_model: str


class RunDay(NamedTuple):
    project: str
    day: date
    run_id: str
    tags_digest: bytes  # Tags may be too long for a key.
    run_name: str
    tags: str


def sums_of(span: Span, part: Slice) -> Sums:
    return Sums(part.cost_nanos, part.cost_nanos * span.end_estimated, part.micros * span.gpu_count)


class Changes:
    def __init__(self) -> None:
        self.run_totals: dict[tuple[str, str], Amount] = defaultdict(Amount)
        self.project_days: dict[ProjectDay, Sums] = defaultdict(Sums)
        self.run_days: dict[RunDay, Sums] = defaultdict(Sums)

    def replace_spans(self, stored: Mapping[str, Span], newer: Iterable[Span]) -> None:
        for span in newer:
            if old := stored.get(span.id):
                self._add_span(old, -1)
            self._add_span(span, 1)

    def add_reading(self, span: Span, reading: Reading) -> None:
        gpus, micros = reading.sample.gpus, reading.interval_ms * 1000
        uses = [gpu.utilization_percent for gpu in gpus if gpu.HasField("utilization_percent")]
        if uses:
            idle = sum(use < IDLE_GPU_PERCENT for use in uses)
            sums = Sums(
                sampled_micros=len(uses) * micros,
                busy_micros=round(sum(min(100, max(0, use)) for use in uses) * micros / 100),
                idle_gpu_nanos=cost_nanos(
                    span.rate_nanos, span.share_ppb, micros * idle // len(gpus)
                ),
            )
            self._add(span, reading.sample.time.ToDatetime().date(), sums, 1)

    def _add_span(self, span: Span, sign: int) -> None:
        if span.end_time is None:
            return
        for part in span.slices(None, NEVER):
            if span.run_id:
                total = self.run_totals[span.run_id, span.project]
                total.cost_nanos += sign * part.cost_nanos
                total.micros += sign * part.micros
            self._add(span, part.day, sums_of(span, part), sign)

    def _add(self, span: Span, day: date, sums: Sums, sign: int) -> None:
        labels = span.user_name, span.fleet, span.backend, span.gpu_model
        self.project_days[ProjectDay(span.project, day, bool(span.run_id), *labels)].add(sums, sign)
        if span.run_id:
            digest = hashlib.sha256(span.tags.encode()).digest() if span.tags else b""
            key = RunDay(span.project, day, span.run_id, digest, span.run_name, span.tags)
            self.run_days[key].add(sums, sign)
