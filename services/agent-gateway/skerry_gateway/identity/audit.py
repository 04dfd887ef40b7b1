"""The audit trail: keeping every service's events, within bounds, and listing them."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import bindparam, select, text

from skerry.common.v1 import internal_pb2 as intake
from skerry.common.v1.audit_pb2 import AuditEvent
from skerry.common.v1.internal_pb2_grpc import AuditIntakeServiceServicer
from skerry.gateway.v1 import gateway_pb2 as api
from skerry_chassis import audit
from skerry_chassis.database import Database
from skerry_chassis.paging import Page, PagedRequest
from skerry_chassis.times import from_timestamp, to_timestamp
from skerry_chassis.transaction import Transaction
from skerry_gateway.identity import rules
from skerry_gateway.identity.identities import Identities
from skerry_gateway.identity.tables import audit_events

RETENTION = timedelta(days=400)
# For each user in each project, so that nobody can push another's events out.
MOST_EVENTS = 10_000
EVENTS_IN_A_BATCH = 5000

_PAGE = (
    select(audit_events)
    .where(audit_events.c.position < bindparam("before"))
    .order_by(audit_events.c.position.desc())
    .limit(bindparam("size"))
)
_PAGE_OF_PROJECT = _PAGE.where(audit_events.c.project == bindparam("owner"))
_MAKE_ROOM = text("""
    DELETE FROM audit_events WHERE id = ANY(ARRAY(
        SELECT id FROM audit_events WHERE project = :project AND user_name = :name
        ORDER BY position DESC OFFSET :kept
    ))
""")
_REMOVE_OLD = text("""
    DELETE FROM audit_events WHERE time < :cutoff AND id = ANY(ARRAY(
        SELECT id FROM audit_events ORDER BY position LIMIT :size
    )) RETURNING 1
""")


async def note(tx: Transaction, project: str, action: str, subject: str, detail: str = "") -> None:
    """Record a change of the gateway's own, in the transaction that makes it."""
    await _keep(tx, [audit.describe(project, action, subject, detail)])


async def remove_old(database: Database, cutoff: datetime) -> bool:
    return bool(await database.execute(_REMOVE_OLD, {"cutoff": cutoff, "size": EVENTS_IN_A_BATCH}))


class AuditIntakeServicer(AuditIntakeServiceServicer):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def RecordAuditEvents(
        self, request: intake.RecordAuditEventsRequest, context: object
    ) -> intake.RecordAuditEventsResponse:
        async with self._database.transaction() as tx:
            await _keep(tx, sorted(request.events, key=lambda one: one.time.ToNanoseconds()))
        return intake.RecordAuditEventsResponse()


class AuditCalls:
    _identities: Identities

    async def ListAuditEvents(
        self, request: api.ListAuditEventsRequest, context: object
    ) -> api.ListAuditEventsResponse:
        events, more = await self._page_of_events(request, request.project)
        return api.ListAuditEventsResponse(events=events, next_page_token=more)

    async def ListAllAuditEvents(
        self, request: api.ListAllAuditEventsRequest, context: object
    ) -> api.ListAllAuditEventsResponse:
        events, more = await self._page_of_events(request, None)
        return api.ListAllAuditEventsResponse(events=events, next_page_token=more)

    async def _page_of_events(
        self, request: PagedRequest, project: str | None
    ) -> tuple[list[AuditEvent], str]:
        page = Page(request, rules.NEWEST, project)
        rows = await self._identities.database.execute(
            _PAGE if project is None else _PAGE_OF_PROJECT,
            {"owner": project, "before": page.after, "size": page.fetch},
        )
        found, more = page.cut(rows, lambda row: row[-1])
        return [_shown(row) for row in found], more


async def _keep(tx: Transaction, events: Sequence[AuditEvent]) -> None:
    authors = [(event.project, event.user) for event in events]
    for project, name in set(authors):
        kept = max(0, MOST_EVENTS - authors.count((project, name)))
        await tx.execute(_MAKE_ROOM, {"project": project, "name": name, "kept": kept})
    tx.insert_unknown(audit_events, [_record(event) for event in events])


def _record(event: AuditEvent) -> dict[str, object]:
    return {
        "id": event.id,
        "time": from_timestamp(event.time),
        "user_name": event.user,
        "token_id": event.token_id,
        "project": event.project,
        "action": event.action,
        "subject": event.subject,
        "detail": event.detail,
    }


def _shown(row: Sequence[Any]) -> AuditEvent:
    event_id, time, user, token_id, project, action, subject, detail, _ = row
    return AuditEvent(
        id=event_id,
        time=to_timestamp(time),
        user=user,
        token_id=token_id,
        project=project,
        action=action,
        subject=subject,
        detail=detail,
    )
