"""What a replica's host is to check, and the verdict on what it finds."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Final

from google.protobuf.duration_pb2 import Duration

from skerry.gateway.v1.internal_pb2 import AttemptReport, Check, ProbeStreak
from skerry.runs.v1 import spec_pb2 as specs
from skerry.runs.v1.runs_pb2 import Job, ProbeStatus
from skerry.runs.v1.spec_pb2 import Probe, RunSpec
from skerry_chassis.records import amended
from skerry_runs.model import Attempt

DEFAULT_UNREADY_AFTER: Final = 3
DEFAULT_TIMEOUT_MS: Final = 10_000
DEFAULT_INTERVAL_MS: Final = 15_000
_NAME_LENGTH: Final = 60
_PORT_IS_OPEN: Final = Probe(type=specs.PROBE_TYPE_TCP, interval=Duration(seconds=5))


def model_prefix(spec: RunSpec) -> str:
    return (spec.model.prefix or "/v1").rstrip("/")


def model_of(spec: RunSpec) -> str:
    """Its prefix, which has no space, and its name."""
    return spec.model.name and f"{model_prefix(spec)} {spec.model.name}"


def checks_of(spec: RunSpec) -> list[Check]:
    return [
        Check(
            type=_kind(probe),
            url=probe.url or "/",
            method=_method(probe),
            headers=[f"{header.name}: {header.value}" for header in probe.headers],
            body=probe.body,
            command=probe.command,
            timeout_ms=probe.timeout.ToMilliseconds() or DEFAULT_TIMEOUT_MS,
            interval_ms=probe.interval.ToMilliseconds() or DEFAULT_INTERVAL_MS,
            most_passes=probe.ready_after or 1,
            most_failures=max(probe.unready_after or DEFAULT_UNREADY_AFTER, probe.restart_after),
            until_ready=probe.until_ready,
        )
        for probe in _probes_of(spec)
    ]


def untried(spec: RunSpec) -> bytes:
    """A new replica's `packed_probes`. They hold the thresholds, so judging needs no spec."""
    return _packed(
        [
            ProbeStatus(
                name=_name(probe),
                ready_after=probe.ready_after or 1,
                unready_after=probe.unready_after or DEFAULT_UNREADY_AFTER,
                restart_after=probe.restart_after,
            )
            for probe in _probes_of(spec)
        ]
    )


def afresh(attempt: Attempt) -> bytes:
    """The `packed_probes` of its successor."""
    probes = statuses(attempt)
    for probe in probes:
        probe.passing, probe.passes, probe.failures, probe.last_error = False, 0, 0, ""
    return _packed(probes)


def statuses(attempt: Attempt) -> Sequence[ProbeStatus]:
    return Job.FromString(attempt.packed_probes).probes


def judge(attempt: Attempt, report: AttemptReport, now: datetime) -> Attempt:
    if report.probe_version <= attempt.probe_version:
        return attempt
    probes = statuses(attempt)
    for probe, streak in zip(probes, report.probes, strict=False):
        _advance(probe, streak, was_healthy=attempt.first_healthy_time is not None)
    healthy = all(probe.passing for probe in probes)
    return amended(
        attempt,
        port=report.port,
        probe_version=report.probe_version,
        packed_probes=_packed(probes),
        healthy=healthy,
        first_healthy_time=attempt.first_healthy_time or (now if healthy else None),
    )


def complaint(attempt: Attempt) -> str:
    """Which probe keeps it from being ready, and why."""
    for probe in statuses(attempt):
        if not probe.passing:
            if probe.last_error and not probe.passes:
                return f"Probe {probe.name} fails. {probe.last_error}"
            return f"Probe {probe.name} has yet to pass."
    return ""


def condemnation(attempt: Attempt) -> str:
    """Why it is to be replaced. One that has never been ready may only be slow."""
    for probe in statuses(attempt) if attempt.first_healthy_time else ():
        if 0 < probe.restart_after <= probe.failures:
            return f"Probe {probe.name} reached its `restart_after`. {probe.last_error}"
    return ""


def _advance(probe: ProbeStatus, streak: ProbeStreak, *, was_healthy: bool) -> None:
    probe.passes, probe.failures = streak.passes, streak.failures
    probe.last_error = streak.error or probe.last_error
    if streak.passes >= probe.ready_after:
        probe.passing = True
    elif not was_healthy or streak.failures >= probe.unready_after:
        probe.passing = False


def _probes_of(spec: RunSpec) -> Sequence[Probe]:
    if spec.probes:
        return spec.probes
    wants_chat = spec.model.probe or not spec.model.HasField("probe")
    return [_chat(spec), _PORT_IS_OPEN] if spec.model.name and wants_chat else [_PORT_IS_OPEN]


def _chat(spec: RunSpec) -> Probe:
    """Only until it is ready: later, a busy model would look like a sick one."""
    question = {"role": "user", "content": "Hi"}
    return Probe(
        type=specs.PROBE_TYPE_HTTP,
        url=f"{model_prefix(spec)}/chat/completions",
        method=specs.HTTP_METHOD_POST,
        headers=[specs.HttpHeader(name="Content-Type", value="application/json")],
        body=json.dumps({"model": spec.model.name, "messages": [question], "max_tokens": 1}),
        timeout=Duration(seconds=60),
        interval=Duration(seconds=2),
        until_ready=True,
    )


def _kind(probe: Probe) -> str:
    return specs.ProbeType.Name(probe.type).removeprefix("PROBE_TYPE_").lower()


def _method(probe: Probe) -> str:
    return specs.HttpMethod.Name(probe.method or specs.HTTP_METHOD_GET).removeprefix("HTTP_METHOD_")


def _name(probe: Probe) -> str:
    if probe.type == specs.PROBE_TYPE_HTTP:
        # An env value may have been expanded in the query.
        name = f"{_method(probe)} {probe.url.partition('?')[0] or '/'}"
    else:
        name = " ".join([_kind(probe), *probe.command.split()])
    return name[:_NAME_LENGTH]


def _packed(probes: Sequence[ProbeStatus]) -> bytes:
    return Job(probes=probes).SerializeToString(deterministic=True)
