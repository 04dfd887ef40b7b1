"""A stand-in for an OpenTelemetry collector, which takes OTLP on loopback by HTTP and by gRPC."""

import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import (
    add_TraceServiceServicer_to_server,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span


@dataclass
class Received:
    service: str
    span: Span

    @property
    def label(self):
        return f"{self.service.removeprefix('skerry-')}: {self.span.name.rpartition('/')[2]}"

    @property
    def attributes(self):
        return _mapping(self.span.attributes)


class Collector:
    def __init__(self):
        self.requests = []
        self.answering = threading.Event()
        self.answering.set()
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                if self.path == "/v1/traces":
                    collector.Export(ExportTraceServiceRequest.FromString(body), None)
                self.send_response(200)
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._http.handle_error = lambda *_: None  # A service has left without its answer.
        self._grpc = grpc.server(ThreadPoolExecutor(2))
        add_TraceServiceServicer_to_server(self, self._grpc)
        self.urls = {
            "http/protobuf": f"http://127.0.0.1:{self._http.server_port}",
            "grpc": f"http://127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}",
        }

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=[0.02]).start()
        self._grpc.start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._http.shutdown()
        self._http.server_close()
        self._grpc.stop(None).wait()

    def environment(self, protocol="http/protobuf"):
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.urls[protocol],
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "100",
            "no_proxy": "127.0.0.1",
        }

    def Export(self, request, context):
        self.requests.append(request)
        self.answering.wait()
        return ExportTraceServiceResponse()

    def spans(self, trace_id=None):
        return [
            Received(_mapping(group.resource.attributes)["service.name"], span)
            for request in list(self.requests)
            for group in request.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
            if trace_id in (None, span.trace_id.hex())
        ]

    def tree(self, trace_id, parent_id=""):
        """A line for each span, indented under its parent. Siblings are sorted, and said once."""
        children = defaultdict(list)
        for one in self.spans(trace_id):
            children[one.span.parent_span_id.hex()].append(one)

        def lines(span_ids, depth):
            alike = defaultdict(list)
            for span_id in span_ids:
                for one in children.pop(span_id, []):
                    alike[one.label].append(one.span.span_id.hex())
            for label in sorted(alike):
                yield "  " * depth + label
                yield from lines(alike[label], depth + 1)

        found = list(lines([parent_id], 0))
        return found + [f"no parent: {one.label}" for some in children.values() for one in some]


def _mapping(attributes):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in attributes}
