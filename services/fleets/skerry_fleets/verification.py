"""Auditing the ledger: its totals by itself, and its open spans against what there is."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

from skerry.metering.v1.internal_pb2 import AuditTotalsRequest, ListOpenSpansRequest
from skerry.metering.v1.metering_pb2 import CostAudit
from skerry_chassis.database import Database
from skerry_fleets import store
from skerry_fleets.model import AllocationPhase
from skerry_fleets.usage import OPENED

if TYPE_CHECKING:
    from skerry.metering.v1.internal_pb2_grpc import LedgerServiceAsyncStub

AUDIT_SECONDS = 600
# A span may be on its way, so only a difference that outlasts these pauses counts.
PAUSES = (0.2, 0.5, 1)
DIFFERENCES_SHOWN = 20


@dataclass(frozen=True)
class Verifier:
    database: Database
    ledger: "LedgerServiceAsyncStub"

    async def verify(self, project: str) -> CostAudit:
        request = AuditTotalsRequest(project=project)
        audit = await self.ledger.AuditTotals(request, timeout=AUDIT_SECONDS, wait_for_ready=False)
        audit.open_span_count, differences = await self._compare(project)
        for pause in PAUSES:
            if differences:
                await asyncio.sleep(pause)
                differences &= (await self._compare(project))[1]
        audit.differences.extend(sorted(differences)[:DIFFERENCES_SHOWN])
        return audit

    async def _compare(self, project: str) -> tuple[int, set[str]]:
        instances = [
            host.instance for host in await store.hosts_of_projects(self.database, {project})
        ]
        ours = {one.span_id: OPENED for one in instances if one.span_id}
        for allocation in await store.allocations_on(self.database, [one.id for one in instances]):
            if allocation.phase is AllocationPhase.HELD:
                ours[allocation.id] = allocation.span_version
        theirs = (await self.ledger.ListOpenSpans(ListOpenSpansRequest(project=project))).versions
        return len(ours), {
            *(
                f"Span {id_} is open in the ledger, but has ended."
                for id_ in set(theirs) - set(ours)
            ),
            *(
                f"Span {id_} is running, but the ledger lacks its version {version}."
                for id_, version in ours.items()
                if theirs.get(id_) != version
            ),
        }
