"""What is sent to a collector, and the standard variables that decide it."""

import pytest
from opentelemetry.trace import StatusCode

from skerry_chassis import otlp, tracing
from skerry_chassis.settings import StartupError
from skerry_chassis.telemetry import exporting_traces
from tests.support.collector import Collector


@pytest.fixture
def collector(monkeypatch):
    with Collector() as collector:
        for name, value in collector.environment().items():
            monkeypatch.setenv(name, value)
        yield collector


def export_a_failure():
    provider = otlp.open_provider("runs")
    with provider.get_tracer("test").start_as_current_span("call") as span:
        span.record_exception(ValueError("hunter2"))
        span.set_status(StatusCode.ERROR, "hunter2")
    provider.shutdown()


def test_an_errors_text_is_not_sent(collector):
    export_a_failure()

    (sent,) = collector.spans()
    assert (sent.service, sent.span.status.code) == (
        "skerry-runs",
        sent.span.status.STATUS_CODE_ERROR,
    )
    assert b"hunter2" not in collector.requests[0].SerializeToString()


@pytest.mark.parametrize(("ratio", "services"), [("0", []), ("1", ["ours"])])
def test_the_sampler_and_the_name_are_the_operators(collector, monkeypatch, ratio, services):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", ratio)
    monkeypatch.setenv("OTEL_SERVICE_NAME", "ours")

    export_a_failure()

    assert [one.service for one in collector.spans()] == services


@pytest.mark.parametrize(
    "switch", [("OTEL_SDK_DISABLED", "True"), ("OTEL_TRACES_EXPORTER", "none")]
)
def test_tracing_can_be_off_although_a_collector_is_named(collector, monkeypatch, switch):
    monkeypatch.setenv(*switch)

    with exporting_traces("runs"):
        assert not tracing.is_on()


def test_a_protocol_that_is_not_spoken_is_refused(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json")

    with pytest.raises(StartupError, match=r"TRACES_PROTOCOL .* use http/protobuf or grpc"):
        otlp.open_provider("runs")
