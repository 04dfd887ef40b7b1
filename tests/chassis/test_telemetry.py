"""Tracing's interceptors, around a real server and channel."""

import subprocess
import sys

import grpc
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from skerry.metering.v1.internal_pb2 import ReadUsageRequest, ReadUsageResponse
from skerry.metering.v1.internal_pb2_grpc import (
    LedgerServiceServicer,
    LedgerServiceStub,
    add_LedgerServiceServicer_to_server,
)
from skerry_chassis import tracing
from skerry_chassis.ids import new_id
from skerry_chassis.peers import Peer
from skerry_chassis.service import MAX_METADATA_BYTES
from skerry_chassis.telemetry import server_tracing

TOKEN = "the-token-of-the-services"


class Ledger(LedgerServiceServicer):
    async def ReadUsage(self, request, context):
        if request.project == "refused":
            await context.abort(grpc.StatusCode.INTERNAL, "no")
        return ReadUsageResponse()


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(tracing, "provider", provider)
    return exporter.get_finished_spans


@pytest.fixture
async def call(spans):
    options = [("grpc.max_metadata_size", MAX_METADATA_BYTES)]
    server = grpc.aio.server(interceptors=server_tracing(TOKEN), options=options)
    add_LedgerServiceServicer_to_server(Ledger(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()

    async def call(project="main", token=TOKEN):
        peer = Peer(address, token)
        try:
            await LedgerServiceStub(peer.channel).ReadUsage(ReadUsageRequest(project=project))
        finally:
            await peer.channel.close()

    yield call
    await server.stop(None)


def parent(number, flags="01"):
    return f"00-{number:032x}-{number:016x}-{flags}"


async def test_one_trace_spans_a_call_between_services(call, spans):
    with tracing.provider.get_tracer("test").start_as_current_span("a user's call"):
        await call()

    by_kind = {span.kind: span for span in spans()}
    served, called = by_kind[SpanKind.SERVER], by_kind[SpanKind.CLIENT]
    assert served.name.endswith("ReadUsage")
    assert served.parent.span_id == called.context.span_id


async def test_a_call_for_the_largest_batch_is_in_each_items_own_trace(call, spans):
    items = {number: new_id() for number in range(1, tracing.MOST_FOLLOWED + 1)}

    with tracing.stage("work"):
        tracing.follow((key, parent(number)) for number, key in items.items())
        await call()

    found = {(span.context.trace_id, span.kind): span for span in spans()}
    assert len(spans()) == 3 * len(items)
    for number, key in items.items():
        above = number
        for kind in (SpanKind.INTERNAL, SpanKind.CLIENT, SpanKind.SERVER):
            span = found[number, kind]
            assert (span.parent.span_id, span.attributes["skerry.item.id"]) == (above, key)
            above = span.context.span_id


async def test_a_call_for_some_items_is_in_their_traces_only(call, spans):
    with tracing.stage("work"):
        tracing.follow([("a", parent(1)), ("b", parent(2))])
        with tracing.only(["b"]):
            await call()

    assert sorted(span.context.trace_id for span in spans()) == [1, 2, 2, 2]


async def test_work_for_no_sampled_trace_begins_none(call, spans):
    with tracing.stage("work"):
        tracing.follow([("a", ""), ("b", parent(2, "00")), ("c", "nonsense"), ("d", parent(0))])
        await call()
    await call()

    assert spans() == ()


async def test_only_a_service_may_name_a_batchs_traces(call, spans):
    with tracing.stage("work"):
        tracing.follow([("a", parent(1))])
        await call(token="a user's token")

    assert {span.kind for span in spans()} == {SpanKind.INTERNAL, SpanKind.CLIENT}


async def test_a_failed_call_marks_its_spans(call, spans):
    with pytest.raises(grpc.aio.AioRpcError), tracing.stage("work"):
        tracing.follow([("a", parent(1))])
        await call("refused")

    by_kind = {span.kind: span for span in spans()}
    assert by_kind[SpanKind.CLIENT].attributes["error.type"] == "INTERNAL"
    assert by_kind[SpanKind.INTERNAL].status.status_code is StatusCode.ERROR


def test_with_tracing_off_a_batch_is_not_even_read():
    items = iter([("a", parent(1))])

    with tracing.stage("work"):
        tracing.follow(items)

    assert list(items) == [("a", parent(1))]


def test_the_libraries_are_not_imported_until_they_are_configured():
    program = "import sys, skerry_runs.__main__, skerry_metering.__main__; print(*sys.modules)"

    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()

    heavy = ("opentelemetry.sdk", "opentelemetry.exporter", "opentelemetry.instr", "prometheus")
    assert "skerry_chassis.tracing" in modules
    assert [name for name in modules if name.startswith(heavy)] == []
