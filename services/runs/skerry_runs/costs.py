"""Runs' costs, from metering. A cost that the ledger cannot vouch for is unknown, never a guess."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

import grpc

from skerry.metering.v1.internal_pb2 import ReadUsageRequest, Usage
from skerry_chassis.times import utc_now
from skerry_runs.model import Attempt
from skerry_runs.pictures import Picture

if TYPE_CHECKING:
    from skerry.metering.v1.internal_pb2_grpc import LedgerServiceAsyncStub

READ_SECONDS = 1
# An attempt's start and end reach the ledger by way of fleets, a moment after they reach us.
CATCH_UP_DELAYS = (0.004, 0.008, 0.016, 0.03, 0.06, 0.12, 0.25, 0.5)
JUST_CHANGED = timedelta(seconds=10)


@dataclass(frozen=True)
class Cost:
    run: Usage
    # By attempt. One that has held nothing has none.
    spans: Mapping[str, Usage]


class Costs:
    def __init__(self, ledger: "LedgerServiceAsyncStub") -> None:
        self._ledger = ledger

    async def of(self, pictures: Sequence[Picture]) -> dict[str, Cost]:
        """The known costs of one project's runs, by their IDs."""
        known = {one.run.id: Cost(Usage(), {}) for one in pictures if _is_free(one)}
        missing = [one for one in pictures if one.run.id not in known]
        for delay in (0, *CATCH_UP_DELAYS):
            if not missing:
                break
            if delay:
                await asyncio.sleep(delay)
            try:
                known |= await self._read(missing)
            except grpc.aio.AioRpcError:
                break
            missing = [
                one
                for one in missing
                if one.run.id not in known and any(map(_just_changed, one.attempts))
            ]
        return known

    async def _read(self, pictures: Sequence[Picture]) -> dict[str, Cost]:
        held = {one.run.id: [a for a in one.attempts if a.start_time] for one in pictures}
        request = ReadUsageRequest(
            project=pictures[0].run.project,
            run_ids=held,
            span_ids=[attempt.id for some in held.values() for attempt in some],
        )
        usage = await self._ledger.ReadUsage(request, timeout=READ_SECONDS, wait_for_ready=False)
        return {
            run_id: Cost(usage.runs[run_id], usage.spans)
            for run_id, some in held.items()
            if all(_is_current(usage.spans.get(attempt.id), attempt) for attempt in some)
        }


def _is_free(picture: Picture) -> bool:
    return not picture.run.steered and not any(one.start_time for one in picture.attempts)


def _is_current(span: Usage | None, attempt: Attempt) -> bool:
    return span is not None and not (span.open and attempt.end_time)


def _just_changed(attempt: Attempt) -> bool:
    changed = attempt.end_time or attempt.start_time
    return changed is not None and utc_now() - changed < JUST_CHANGED
