"""The calls of CostService that cover a period."""

import asyncio
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from skerry.metering.v1 import metering_pb2 as api
from skerry.metering.v1.budgets_pb2 import BUDGET_PERIOD_MONTH
from skerry_chassis.access import current_user
from skerry_chassis.database import Database
from skerry_chassis.errors import invalid
from skerry_chassis.times import from_timestamp, utc_now
from skerry_metering import focus, report_store
from skerry_metering.ledger import DAY
from skerry_metering.periods import Period, calendar_period
from skerry_metering.reports import LABELS, Report
from skerry_metering.rollups import NEVER

DEFAULT_GROUPS = 1000
MOST_GROUPS = 10_000
ROWS_IN_A_CHUNK = 500
_TIMES = range(int(datetime(1900, 1, 1, tzinfo=UTC).timestamp()), int(NEVER.timestamp()))

Request = api.GetCostReportRequest | api.ExportCostsRequest


class ReportCalls:
    _bulk: Database

    async def GetCostReport(
        self, request: api.GetCostReportRequest, context: object
    ) -> api.CostReport:
        if (label := LABELS.get(request.group_by or api.COST_GROUPING_RUN)) is None:
            raise invalid("group_by", "is not a known grouping; see CostGrouping")
        if request.limit < 0:
            raise invalid("limit", f"must not be negative; use 1 to {MOST_GROUPS}")
        if request.tag and label != "tags":
            raise invalid("tag", "is only for grouping by tag; remove it, or change `group_by`")
        request.all_projects |= label == "project"
        now, report = utc_now(), Report(label, request.tag)
        period = _period(request, now)
        await report_store.fill(self._bulk, report, _projects(request), period, now)
        shown = await asyncio.to_thread(
            report.shown, min(request.limit or DEFAULT_GROUPS, MOST_GROUPS)
        )
        shown.start_time.FromDatetime(period.start)
        shown.end_time.FromDatetime(max(period.start, min(period.end, now)))
        return shown

    async def ExportCosts(
        self, request: api.ExportCostsRequest, context: object
    ) -> AsyncIterator[api.CsvChunk]:
        """A day at a time, and no connection is held while the reader takes its time."""
        now, projects = utc_now(), _projects(request)
        period = _period(request, now)
        yield api.CsvChunk(text=focus.as_csv([], with_header=True))
        day = max(period.start, await report_store.first_time(self._bulk, projects, now)).date()
        while day <= now.date() and (part := period.of_day(day)).start < part.end:
            async with report_store.snapshot(self._bulk) as tx:
                spans = await report_store.closed_spans(tx, projects, part)
                spans += await report_store.open_spans(tx, projects)
            rows = await asyncio.to_thread(list, focus.rows_of(spans, part, now))
            for start in range(0, len(rows), ROWS_IN_A_CHUNK):
                yield api.CsvChunk(text=focus.as_csv(rows[start : start + ROWS_IN_A_CHUNK]))
            day += DAY


def _projects(request: Request) -> list[str]:
    return sorted(current_user.get().roles) if request.all_projects else [request.project]


def _period(request: Request, now: datetime) -> Period:
    for name, time in (("start_time", request.start_time), ("end_time", request.end_time)):
        if time.seconds not in _TIMES or not 0 <= time.nanos < 10**9:
            raise invalid(name, "is out of range; use a time from 1900 to 8999")
    end = from_timestamp(request.end_time) if request.HasField("end_time") else NEVER
    start = calendar_period(BUDGET_PERIOD_MONTH, now).start
    start = from_timestamp(request.start_time) if request.HasField("start_time") else start
    if end <= start:
        raise invalid("end_time", f"must be after the period's start, {start:%Y-%m-%d %H:%M} UTC")
    return Period(start, end)
