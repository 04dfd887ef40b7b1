"""Emptying the outboxes. An entry goes only when its receiver has committed it."""

from typing import TYPE_CHECKING

from skerry.fleets.v1.internal_pb2 import AllocationUpdate, AllocationUpdates
from skerry.metering.v1.internal_pb2 import RecordSpansRequest, Span
from skerry_chassis import tracing
from skerry_chassis.batching import in_calls
from skerry_chassis.feed import Feed
from skerry_chassis.work import Batch

if TYPE_CHECKING:
    from skerry.metering.v1.internal_pb2_grpc import LedgerServiceAsyncStub


async def send_updates(feed: Feed[AllocationUpdates], batch: Batch) -> None:
    updates = [AllocationUpdate.FromString(item.payload) for item in batch.items]
    tracing.follow((update.id, update.traceparent) for update in updates)
    for update in updates:
        update.traceparent = tracing.place_of(update.id)
    for part in in_calls(updates):
        await feed.deliver(AllocationUpdates(updates=part))


async def send_spans(ledger: "LedgerServiceAsyncStub", batch: Batch) -> None:
    spans = [Span.FromString(item.payload) for item in batch.items]
    tracing.follow((span.id, span.traceparent) for span in spans)
    for part in in_calls(spans):
        await ledger.RecordSpans(RecordSpansRequest(spans=part))
