"""Services' rate limits, as Envoy's JSON. All the ways into a service share its buckets."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from skerry.gateway.v1.routes_pb2 import RouteLimit
from skerry_chassis.data_plane import LIMIT_FILTER
from skerry_gateway.traffic.clusters import Json
from skerry_gateway.traffic.guards import HTTP_FILTERS

# Tokens come steadily; the interval only lets a rate be written in whole tokens.
FILL_SECONDS: Final = 600
CALLERS_REMEMBERED: Final = 10_000
_UNLIMITED: Final = 4_000_000_000


def buckets(limits: Mapping[str, Sequence[RouteLimit]]) -> Json:
    """`limits` is by run."""
    descriptors = [
        {
            "entries": [{"key": "limit", "value": f"{run_id}/{position}"}, {"key": caller}],
            "token_bucket": _bucket(limit.burst + 1, round(limit.rps * FILL_SECONDS)),
        }
        for run_id, some in limits.items()
        for position, limit in enumerate(some)
        for caller in ("remote_address", "header")[: 1 + bool(limit.header)]
    ]
    always = {"default_value": {"numerator": 100}, "runtime_key": "limits"}
    settings = {
        "@type": f"{HTTP_FILTERS}.local_ratelimit.v3.LocalRateLimit",
        "stat_prefix": LIMIT_FILTER,
        "token_bucket": _bucket(_UNLIMITED, _UNLIMITED),
        "always_consume_default_token_bucket": False,
        "filter_enabled": always,
        "filter_enforced": always,
        "descriptors": descriptors,
        "max_dynamic_descriptors": CALLERS_REMEMBERED,
    }
    return {LIMIT_FILTER: settings} if descriptors else {}


def actions(run_id: str, limits: Sequence[RouteLimit], outer: str, inner: str) -> Iterator[Json]:
    """For a route on which the path `outer` stands for the service's own path `inner`."""
    starts = {
        position: outer + limit.prefix[len(inner) :]
        for position, limit in enumerate(limits)
        if limit.prefix.startswith(inner) or inner.startswith(limit.prefix)
    }
    for position, start in starts.items():
        limit = limits[position]
        longer = [
            starts[other]
            for other in starts
            if other != position and limits[other].prefix.startswith(limit.prefix)
        ]
        covered = [
            _path_starts(start.removesuffix("/") or "/" if limit.prefix == "/" else start),
            *({**_path_starts(other), "invert_match": True} for other in longer),
        ]
        name, header = f"{run_id}/{position}", limit.header.lower()
        if header:
            by_header = {"request_headers": {"header_name": header, "descriptor_key": "header"}}
            yield _action(name, covered, by_header)
            covered = [*covered, {"name": header, "present_match": False}]
        yield _action(name, covered, {"remote_address": {}})


def _action(name: str, headers: list[Json], caller: Json) -> Json:
    which = {"descriptor_key": "limit", "descriptor_value": name, "headers": headers}
    return {"actions": [{"header_value_match": which}, caller]}


def _path_starts(prefix: str) -> Json:
    return {"name": ":path", "string_match": {"prefix": prefix}}


def _bucket(size: int, refill: int) -> Json:
    return {"max_tokens": size, "tokens_per_fill": refill, "fill_interval": f"{FILL_SECONDS}s"}
