"""The work queues of fleets, and what is put on them."""

from skerry.fleets.v1.internal_pb2 import AllocationUpdate
from skerry.metering.v1.internal_pb2 import Span
from skerry_chassis import tracing
from skerry_chassis.transaction import Transaction

SCHEDULER = "scheduler"  # It has one key, so one replica books at a time.
RENTING = "renting"  # The same, for the passes that wait for prices.
INSTANCES = "instances"
REAPER = "reaper"  # By fleet.
SWEEPS = "sweeps"  # By backend.
BUDGETS = "budgets"  # It has one key.
UPDATES = "updates"  # The outbox to runs.
USAGE = "usage"  # The outbox to metering.


def machines_queue(backend: str) -> str:
    """Each backend has its own, so that a slow one delays no other."""
    return f"machines:{backend}"


def wake_scheduler(tx: Transaction) -> None:
    tx.wake(SCHEDULER, "pass")


def tell_runs(tx: Transaction, update: AllocationUpdate) -> None:
    update.traceparent = tracing.place_of(update.id)
    tx.wake(UPDATES, update.id, update)


def tell_metering(tx: Transaction, span: Span) -> None:
    span.traceparent = tracing.place_of(span.id)
    tx.wake(USAGE, span.id, span)


def fleet_topic(fleet_id: str) -> str:
    return f"fleet:{fleet_id}"
