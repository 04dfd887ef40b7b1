"""Metering's gRPC services."""

import json
from collections.abc import AsyncIterator, Sequence
from datetime import timedelta

from skerry.common.v1.internal_pb2 import Ack
from skerry.metering.v1 import internal_pb2 as internal
from skerry.metering.v1 import metering_pb2 as api
from skerry.metering.v1.internal_pb2_grpc import LedgerServiceServicer
from skerry.metering.v1.metering_pb2_grpc import CostServiceServicer
from skerry.money import format_usd
from skerry_chassis.backends import BackendSettings
from skerry_chassis.database import Database
from skerry_chassis.errors import invalid, quoted
from skerry_chassis.ids import is_id
from skerry_chassis.paging import MAX_PAGE_SIZE
from skerry_chassis.times import from_timestamp, to_duration, utc_now
from skerry_metering import store
from skerry_metering.audit import audit_totals
from skerry_metering.budget_servicer import BudgetServicer
from skerry_metering.cost_reports import ReportCalls
from skerry_metering.ledger import Amount, Span
from skerry_metering.report_store import open_spans


class LedgerServicer(LedgerServiceServicer):
    def __init__(
        self,
        database: Database,
        bulk: Database,
        budgets: BudgetServicer,
        backends: Sequence[BackendSettings],
    ) -> None:
        self._database = database
        self._bulk = bulk
        self._budgets = budgets
        self._backends = {backend.name: backend for backend in backends}

    def WatchBudgets(
        self, request_iterator: AsyncIterator[Ack], context: object
    ) -> AsyncIterator[internal.Verdicts]:
        return self._budgets.verdicts(request_iterator)

    async def AuditTotals(
        self, request: internal.AuditTotalsRequest, context: object
    ) -> api.CostAudit:
        return await audit_totals(self._bulk, request.project)

    async def ListOpenSpans(
        self, request: internal.ListOpenSpansRequest, context: object
    ) -> internal.ListOpenSpansResponse:
        found = await open_spans(self._database, [request.project])
        return internal.ListOpenSpansResponse(versions={span.id: span.version for span in found})

    async def RecordSpans(
        self, request: internal.RecordSpansRequest, context: object
    ) -> internal.RecordSpansResponse:
        await store.record(
            self._database,
            [_span(span, self._backends.get(span.backend)) for span in request.spans],
        )
        return internal.RecordSpansResponse()

    async def ReadUsage(
        self, request: internal.ReadUsageRequest, context: object
    ) -> internal.ReadUsageResponse:
        return await _usage(self._database, request.project, request.run_ids, request.span_ids)


class CostServicer(ReportCalls, CostServiceServicer):
    def __init__(self, database: Database, bulk: Database) -> None:
        self._bulk = bulk
        self._database = database

    async def BatchGetRunCosts(
        self, request: api.BatchGetRunCostsRequest, context: object
    ) -> api.BatchGetRunCostsResponse:
        if len(request.run_ids) > MAX_PAGE_SIZE:
            raise invalid("run_ids", f"holds more than {MAX_PAGE_SIZE} IDs; ask in several calls")
        for run_id in request.run_ids:
            if not is_id(run_id):
                raise invalid("run_ids", f"{quoted(run_id)} is not a run's ID; GetRun returns it")
        usage = await _usage(self._database, request.project, request.run_ids, [])
        return api.BatchGetRunCostsResponse(
            costs=[
                api.RunCost(
                    run_id=run_id,
                    cost_usd=format_usd(usage.runs[run_id].cost_nanos),
                    duration=to_duration(
                        timedelta(microseconds=usage.runs[run_id].duration_micros)
                    ),
                )
                for run_id in request.run_ids
            ]
        )


async def _usage(
    database: Database, project: str, run_ids: Sequence[str], span_ids: Sequence[str]
) -> internal.ReadUsageResponse:
    reading = await store.read(database, project, run_ids, span_ids)
    now = utc_now()
    usage = internal.ReadUsageResponse()
    for run_id, total in reading.closed_totals.items():
        _add(usage.runs[run_id], total, accruing=False)
    for span in reading.spans:
        amount, accruing = span.accrued(now), span.end_time is None
        _add(usage.spans[span.id], amount, accruing)
        if span.end_estimated:
            usage.spans[span.id].estimated = True
        if accruing and span.run_id:
            _add(usage.runs[span.run_id], amount, accruing)
    return usage


def _add(usage: internal.Usage, amount: Amount, accruing: bool) -> None:
    usage.cost_nanos += amount.cost_nanos
    usage.duration_micros += amount.micros
    if accruing:
        usage.open = True


def _span(span: internal.Span, backend: BackendSettings | None) -> Span:
    billing = None if span.run_id else backend  # A provider bills for instances, not for runs.
    return Span(
        id=span.id,
        version=span.version,
        start_time=from_timestamp(span.start_time),
        end_time=from_timestamp(span.end_time) if span.HasField("end_time") else None,
        end_estimated=span.end_estimated,
        rate_nanos=span.rate_nanos,
        share_ppb=span.share_ppb,
        project=span.project,
        user_name=span.user,
        fleet=span.fleet,
        instance_id=span.instance_id,
        run_id=span.run_id or None,
        run_name=span.run_name,
        backend=span.backend,
        region=span.region,
        instance=span.instance,
        gpu_model=span.gpu_model,
        gpu_count=span.gpu_count,
        tags=json.dumps(dict(span.tags), sort_keys=True) if span.tags else "",
        minimum_micros=billing.billing_minimum_seconds * 10**6 if billing else 0,
        step_micros=billing.billing_step_seconds * 10**6 if billing else 0,
    )
