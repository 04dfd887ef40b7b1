"""Runs' costs, from metering. A cost that the ledger cannot vouch for is unknown, never a guess."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

import grpc

from skerry.metering.v1.internal_pb2 import ReadUsageRequest, Usage
from skerry_chassis.times import utc_now
from skerry_runs.model import Task

if TYPE_CHECKING:
    from skerry.metering.v1.internal_pb2_grpc import LedgerServiceAsyncStub

READ_SECONDS = 1
# An attempt's start and end reach the ledger by way of fleets, a moment after they reach us.
CATCH_UP_DELAYS = (0.004, 0.008, 0.016, 0.03, 0.06, 0.12, 0.25, 0.5)
JUST_CHANGED = timedelta(seconds=10)


@dataclass(frozen=True)
class Cost:
    run: Usage
    attempt: Usage


class Costs:
    def __init__(self, ledger: "LedgerServiceAsyncStub") -> None:
        self._ledger = ledger

    async def of(self, tasks: Sequence[Task]) -> dict[str, Cost]:
        """The known costs of one project's tasks, by run ID."""
        free = Cost(Usage(), Usage())
        known = {task.run.id: free for task in tasks if task.attempt.start_time is None}
        missing = [task for task in tasks if task.run.id not in known]
        for delay in (0, *CATCH_UP_DELAYS):
            if not missing:
                break
            await asyncio.sleep(delay)
            try:
                known |= await self._read(missing)
            except grpc.aio.AioRpcError:
                break
            missing = [task for task in missing if task.run.id not in known and _just_changed(task)]
        return known

    async def _read(self, tasks: Sequence[Task]) -> dict[str, Cost]:
        request = ReadUsageRequest(
            project=tasks[0].run.project,
            run_ids=[task.run.id for task in tasks],
            span_ids=[task.attempt.id for task in tasks],
        )
        usage = await self._ledger.ReadUsage(request, timeout=READ_SECONDS, wait_for_ready=False)
        return {
            task.run.id: Cost(usage.runs[task.run.id], span)
            for task in tasks
            if (span := usage.spans.get(task.attempt.id)) is not None
            and not (span.open and task.attempt.end_time)
        }


def _just_changed(task: Task) -> bool:
    changed = task.attempt.end_time or task.attempt.start_time
    return changed is not None and utc_now() - changed < JUST_CHANGED
