"""A service's cluster and its endpoints, as Envoy's JSON."""

from collections.abc import Iterable
from typing import Any, Final, NamedTuple

from skerry_chassis.data_plane import CLUSTER_PREFIX, MAX_REQUESTS

Json = dict[str, Any]
# A Unix socket's path, or a port on loopback.
Address = str | int

LOOPBACK: Final = "127.0.0.1"
# Below every common server's keep-alive time, so that none closes a connection as it is reused.
IDLE_CONNECTION: Final = "1.900s"
_HTTP_OPTIONS: Final = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"


class Target(NamedTuple):
    address: Address
    takes_requests: bool
    model: str = ""


def cluster_name(run_id: str) -> str:
    return CLUSTER_PREFIX + run_id


def host_name(address: Address) -> str:
    """As Envoy's admin interface writes it."""
    return address if isinstance(address, str) else f"{LOOPBACK}:{address}"


def cluster(run_id: str) -> Json:
    """It depends on nothing that can change: a new cluster would forget its requests."""
    limits = ("max_connections", "max_pending_requests", "max_requests", "max_retries")
    return {
        "name": cluster_name(run_id),
        "type": "EDS",
        "eds_cluster_config": {"eds_config": {"ads": {}, "resource_api_version": "V3"}},
        "connect_timeout": "5s",
        "lb_policy": "LEAST_REQUEST",
        "common_lb_config": {"healthy_panic_threshold": {"value": 0}, "update_merge_window": "0s"},
        "lb_subset_config": {
            "fallback_policy": "ANY_ENDPOINT",
            "subset_selectors": [{"keys": ["model"], "fallback_policy": "NO_FALLBACK"}],
        },
        "circuit_breakers": {"thresholds": [dict.fromkeys(limits, MAX_REQUESTS)]},
        "per_connection_buffer_limit_bytes": 256 << 10,
        # Only broken connections count. What a status means is for the probes to say.
        "outlier_detection": {
            "split_external_local_origin_errors": True,
            "consecutive_local_origin_failure": 3,
            "enforcing_success_rate": 0,
            "enforcing_local_origin_success_rate": 0,
            "interval": "5s",
            "base_ejection_time": "5s",
            "max_ejection_time": "30s",
            "max_ejection_percent": 50,
        },
        "typed_extension_protocol_options": {
            _HTTP_OPTIONS: {
                "@type": f"type.googleapis.com/{_HTTP_OPTIONS}",
                "common_http_protocol_options": {"idle_timeout": IDLE_CONNECTION},
                "explicit_http_config": {"http_protocol_options": {}},
            }
        },
    }


def endpoint(target: Target) -> Json:
    address = target.address
    place: Json = (
        {"pipe": {"path": address}}
        if isinstance(address, str)
        else {"socket_address": {"address": LOOPBACK, "port_value": address}}
    )
    health = "HEALTHY" if target.takes_requests else "DRAINING"
    return {
        "endpoint": {"address": place},
        "health_status": health,
        "metadata": serving(target.model),
    }


def serving(model: str) -> Json:
    """What marks the endpoints of a model, and what a route picks them by."""
    return {"filter_metadata": {"envoy.lb": {"model": model}} if model else {}}


def without_repeats(targets: Iterable[Target]) -> list[Target]:
    return list({one.address: one for one in sorted(targets, key=lambda t: t[1])}.values())
