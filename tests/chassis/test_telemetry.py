"""The interceptors, around a real server and channel."""

import grpc
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from skerry.metering.v1.internal_pb2 import ReadUsageRequest
from skerry.metering.v1.internal_pb2_grpc import (
    LedgerServiceStub,
    add_LedgerServiceServicer_to_server,
)
from skerry_chassis.access import Access
from skerry_chassis.guard import Guard
from skerry_chassis.peers import Peer
from skerry_chassis.telemetry import server_tracing
from skerry_metering.servicers import LedgerServicer

TOKEN = "the-token-of-the-services"


async def test_one_trace_spans_a_call_between_services(open_database):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    database = await open_database("metering")
    server = grpc.aio.server(interceptors=[server_tracing(), Guard(Access(database, TOKEN))])
    add_LedgerServiceServicer_to_server(LedgerServicer(database, database, None, ()), server)
    peer = Peer(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", TOKEN)
    await server.start()
    try:
        await LedgerServiceStub(peer.channel).ReadUsage(ReadUsageRequest(project="main"))
    finally:
        await peer.channel.close()
        await server.stop(None)

    spans = {span.kind: span for span in exporter.get_finished_spans()}
    served, called = spans[trace.SpanKind.SERVER], spans[trace.SpanKind.CLIENT]
    assert served.name.endswith("ReadUsage")
    assert served.parent.span_id == called.context.span_id
