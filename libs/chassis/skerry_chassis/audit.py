"""Recording who changed what. An event commits with its change, and then goes to the gateway."""

from typing import NoReturn

from skerry.common.v1.audit_pb2 import AuditEvent
from skerry.common.v1.internal_pb2 import RecordAuditEventsRequest
from skerry.common.v1.internal_pb2_grpc import AuditIntakeServiceStub
from skerry_chassis.callers import current_token_id, current_user
from skerry_chassis.database import Database
from skerry_chassis.ids import new_id
from skerry_chassis.peers import Peer
from skerry_chassis.times import to_timestamp, utc_now
from skerry_chassis.transaction import Transaction
from skerry_chassis.work import Batch, Worker

QUEUE = "audit"


def describe(project: str, action: str, subject: str, detail: str = "") -> AuditEvent:
    """What the present caller is doing. Give it names and IDs, and never a value."""
    user = current_user.get(None)
    return AuditEvent(
        id=new_id(),
        time=to_timestamp(utc_now()),
        user=user.name if user else "",
        token_id=current_token_id.get(""),
        project=project,
        action=action,
        subject=subject,
        detail=detail,
    )


def note(tx: Transaction, project: str, action: str, subject: str, detail: str = "") -> None:
    event = describe(project, action, subject, detail)
    tx.wake(QUEUE, event.id, event)


async def hand_over(database: Database, gateway: Peer) -> NoReturn:
    intake = AuditIntakeServiceStub(gateway.channel)

    async def send(batch: Batch) -> None:
        events = [AuditEvent.FromString(item.payload) for item in batch.items]
        await intake.RecordAuditEvents(RecordAuditEventsRequest(events=events))

    await Worker(database, QUEUE, send).run()
