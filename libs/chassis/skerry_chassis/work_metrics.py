"""How the work queues are keeping up."""

from typing import Final

from sqlalchemy import text

from skerry_chassis.database import Database
from skerry_chassis.metrics import WAIT_SECONDS, Gauge, Meter

WAITS: Final = Meter(
    "skerry_queue_wait_seconds",
    "How long the oldest item of each batch had been due when it was claimed.",
    ("queue",),
    WAIT_SECONDS,
)
BATCHES: Final = Meter(
    "skerry_queue_batches_total", "Batches handled, by how that ended.", ("queue", "outcome")
)

_STATES: Final = ("due", "leased", "retrying", "scheduled")
_ITEMS = text("""
    SELECT queue,
        CASE WHEN due_at <= now() THEN 'due' WHEN lease_token IS NOT NULL THEN 'leased'
            WHEN failures > 0 THEN 'retrying' ELSE 'scheduled' END,
        count(*), CAST(extract(epoch FROM now() - min(due_at)) AS float8)
    FROM work WHERE queue = ANY(CAST(:queues AS text[])) GROUP BY 1, 2
""")

_served: set[str] = set()


def watch(queue: str) -> None:
    _served.add(str(queue))
    WAITS.expect(queue)
    for outcome in ("done", "delayed", "failed"):
        BATCHES.expect(queue, outcome)


async def count_work(database: Database) -> list[Gauge]:
    depth = Gauge("skerry_queue_items", "Items in a work queue.", ("queue", "state"))
    lag = Gauge(
        "skerry_queue_lag_seconds", "How long the oldest unclaimed item has been due.", ("queue",)
    )
    for queue in _served:
        lag.add(0, queue)
        for state in _STATES:
            depth.add(0, queue, state)
    for queue, state, count, seconds in await database.execute(_ITEMS, {"queues": list(_served)}):
        depth.add(count, queue, state)
        lag.add(max(0, seconds), queue)
    return [depth, lag]
