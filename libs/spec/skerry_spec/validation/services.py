"""A service's port, model, replicas, probes, rollout and rate limits."""

import re
from collections.abc import Sequence
from typing import Final

from google.protobuf.duration_pb2 import Duration

from skerry.runs.v1 import spec_pb2 as runs
from skerry_spec.keys import key_of
from skerry_spec.problems import quote
from skerry_spec.validation import rules
from skerry_spec.validation.rules import Check, Quantity, Violations

MAX_REPLICAS: Final = 5000
MAX_PROBES: Final = 16
MAX_RATE_LIMITS: Final = 16
_MAX_TEXT: Final = 2048  # Of a probe's URL, body or header value.
_PROBE_URL: Final = re.compile(r"/[^\x00-\x20\x7f]*")
_OWN_PROBE_KEYS: Final = {
    **dict.fromkeys(("url", "method", "headers", "body"), (runs.PROBE_TYPE_HTTP, "http")),
    "command": (runs.PROBE_TYPE_EXEC, "exec"),
}

_streak: Final = Quantity(1, 1_000_000).number


def service_violations(spec: runs.RunSpec) -> Violations:
    """What a service needs of several fields together."""
    if not spec.HasField("port"):
        yield "port", "is missing; add the port that the service listens on, or `port: auto`"
    replicas = spec.replicas
    if spec.HasField("replicas") and not replicas.HasField("max"):
        yield "replicas.max", "a range of replicas needs a maximum; write one such as `1..4`"
    elif replicas.min < replicas.max and not spec.HasField("scaling"):
        example = "`scaling: {metric: rps, target: 10}`"
        yield "scaling", f"is missing, and a range of `replicas` needs it; add {example}"
    elif replicas.min == replicas.max and spec.HasField("scaling"):
        yield "replicas", "must be a range for `scaling` to act; write one such as `1..4`"


def _port(path: str, port: runs.ServicePort) -> Violations:
    if port.HasField("container_port"):
        yield from rules.port(f"{path}.container_port", port.container_port)
    elif not port.auto:
        yield f"{path}.container_port", "is missing; write a number such as `8000`, or `auto`"


def _model(path: str, model: runs.Model) -> Violations:
    yield from rules.required(path, model, name="meta-llama/Llama-3.1-8B")
    if len(model.name) > 255 or not model.name.isprintable():
        remedy = "use up to 255 printable characters"
        yield f"{path}.name", f"{quote(model.name)} is not a model's name; {remedy}"
    yield from rules.fields(path, model, {"prefix": rules.url_path})


def _window(path: str, window: Duration) -> Violations:
    if window.nanos or window.seconds not in (30, 60, 300):
        yield path, "is not a window that is kept; choose from `30s`, `1m`, `5m`"


def _scaling(path: str, scaling: runs.Scaling) -> Violations:
    yield from rules.required(path, scaling, metric="rps", target="10")
    yield from rules.fields(path, scaling, _SCALING)


def _probes(path: str, probes: Sequence[runs.Probe]) -> Violations:
    yield from rules.each(_probe, most=MAX_PROBES)(path, probes)
    for index, probe in enumerate(first := list(probes[:MAX_PROBES])):
        if probe.type and probe in first[:index]:
            yield f"{path}[{index}]", "is the same as an earlier probe; remove it"


def _probe(path: str, probe: runs.Probe) -> Violations:
    yield from rules.required(path, probe, type="http")
    if probe.type == runs.PROBE_TYPE_EXEC:
        yield from rules.required(path, probe, command="test -e /tmp/ready")
    for field, _ in probe.ListFields() if probe.type else ():
        owner, word = _OWN_PROBE_KEYS.get(key := key_of(field), (probe.type, ""))
        if owner != probe.type:
            yield f"{path}.{key}", f"is only for a probe of `type: {word}`; remove it"
    bodiless = probe.method in (0, runs.HTTP_METHOD_GET, runs.HTTP_METHOD_HEAD)
    if probe.body and bodiless and probe.type == runs.PROBE_TYPE_HTTP:
        yield f"{path}.body", "cannot go with the method `get` or `head`; add `method: post`"
    yield from rules.fields(path, probe, _PROBE)


def _probe_url(path: str, url: str) -> Violations:
    # Not quoted, as an env value may have been expanded in it.
    if not _PROBE_URL.fullmatch(url):
        yield path, "is not a path on the service's port; write one such as `/health`, with no host"
    yield from _short(path, url)


def _short(path: str, text: str) -> Violations:
    if len(text) > _MAX_TEXT:
        yield path, f"is over the limit of {_MAX_TEXT} characters; shorten it"


def _header_name(path: str, name: str) -> Violations:
    # Not quoted, as a whole `Name: value` may have been written here.
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,256}", name):
        yield path, "is not a header's name; write one such as `Authorization`"


def _header(path: str, header: runs.HttpHeader) -> Violations:
    yield from _header_name(f"{path}.name", header.name)
    yield from _short(f"{path}.value", header.value)
    if "\n" in header.value or "\r" in header.value:
        yield f"{path}.value", "has a line break, which no header can hold; remove it"


def _allowance(path: str, allowance: runs.ReplicaAllowance) -> Violations:
    if allowance.WhichOneof("amount") is None:
        yield f"{path}.count", "is missing; write a number, or a percentage such as `25%`"
    checks = {"count": Quantity(0, MAX_REPLICAS).number, "percent": Quantity(0, 100).number}
    yield from rules.fields(path, allowance, checks)


def _rollout(path: str, rollout: runs.Rollout) -> Violations:
    yield from rules.fields(path, rollout, _ROLLOUT)
    surge, unavailable = rollout.max_surge, rollout.max_unavailable
    has_room = surge.count or surge.percent or unavailable.count or unavailable.percent
    if surge.WhichOneof("amount") and not has_room:
        remedy = "raise it or `max_surge`"
        yield f"{path}.max_unavailable", f"is 0 like `max_surge`, so no rollout can start; {remedy}"


def _rate_limits(path: str, limits: Sequence[runs.RateLimit]) -> Violations:
    prefixes = set()
    if len(limits) > MAX_RATE_LIMITS:
        yield path, f"has more than {MAX_RATE_LIMITS} entries; give some paths a common prefix"
    for index, limit in enumerate(limits[:MAX_RATE_LIMITS]):
        at, prefix = f"{path}[{index}]", limit.prefix or "/"
        yield from rules.required(at, limit, rps="10")
        yield from rules.fields(at, limit, _RATE_LIMIT)
        if prefix in prefixes:
            yield f"{at}.prefix", f"{quote(prefix)} has an earlier limit; keep only one"
        prefixes.add(prefix)


def _rate_limit_key(path: str, key: runs.RateLimitKey) -> Violations:
    yield from rules.required(path, key, type="header")
    if key.type == runs.RATE_LIMIT_KEY_TYPE_HEADER:
        yield from rules.required(path, key, header="Authorization")
    elif key.type and key.header:
        yield f"{path}.header", "is only for a key of `type: header`; remove it"
    yield from rules.fields(path, key, {"header": _header_name})


_SCALING: Final[dict[str, Check]] = {
    "target": Quantity(0.001, 1_000_000).number,
    "window": _window,
    "scale_up_delay": rules.duration(),
    "scale_down_delay": rules.duration(),
}
_PROBE: Final[dict[str, Check]] = {
    "url": _probe_url,
    "headers": rules.each(_header, most=16),
    "body": _short,
    "command": rules.command,
    "timeout": rules.duration(1),
    "interval": rules.duration(1),
    "ready_after": _streak,
    "unready_after": _streak,
    "restart_after": _streak,
}
_ROLLOUT: Final[dict[str, Check]] = {
    "max_surge": _allowance,
    "max_unavailable": _allowance,
    "deadline": rules.time_limit,
}
_RATE_LIMIT: Final[dict[str, Check]] = {
    "rps": Quantity(1 / 60, 1_000_000, lambda rps: f"{round(rps, 4):.10g}").number,
    "prefix": rules.url_path,
    "burst": Quantity(0, 1_000_000).number,
    "key": _rate_limit_key,
}

SERVICE_CHECKS: Final[dict[str, Check]] = {
    "port": _port,
    "model": _model,
    "replicas": Quantity(0, MAX_REPLICAS).range,
    "scaling": _scaling,
    "probes": _probes,
    "rollout": _rollout,
    "rate_limits": _rate_limits,
}
