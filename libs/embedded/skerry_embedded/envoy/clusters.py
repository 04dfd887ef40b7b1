"""How Envoy reaches the services: on sockets in its folder, or as replicas on the network."""

from collections.abc import Sequence

from skerry.addresses import Address
from skerry_chassis.data_plane import READY_ANSWER
from skerry_embedded.envoy import tls
from skerry_embedded.envoy.shapes import Json, extension, socket_address, typed
from skerry_embedded.layout import METRICS, READY, socket_path

MAX_CALLS = 20_000
# A stalled reader holds one window on each side of Envoy.
STREAM_WINDOW_BYTES = 512 << 10
STREAMS_PER_CONNECTION = 1024

# Only where the replica cannot have seen the call, so that no write happens twice.
ON_ANOTHER_REPLICA = {
    "retry_on": "connect-failure,refused-stream,reset-before-request",
    "num_retries": 4,
    "host_selection_retry_max_attempts": 5,
    "retry_host_predicate": [
        extension(
            "envoy.retry_host_predicates.previous_hosts",
            "retry.host.previous_hosts.v3.PreviousHostsPredicate",
        )
    ],
}
_EVERY_SECOND = {
    "timeout": "2s",
    "interval": "1s",
    "no_traffic_interval": "1s",
    "unhealthy_threshold": 2,
    "healthy_threshold": 1,
}


def http2_options() -> Json:
    return {
        "max_concurrent_streams": STREAMS_PER_CONNECTION,
        "initial_stream_window_size": STREAM_WINDOW_BYTES,
        # Room for every stream, or stalled ones would block the rest of their connection.
        "initial_connection_window_size": STREAM_WINDOW_BYTES * STREAMS_PER_CONNECTION,
    }


def on_socket(name: str) -> Json:
    return _cluster(name, [{"pipe": {"path": socket_path(name)}}])


def watched_gateway() -> Json:
    """The gateway answers while this Envoy has its routes, and will get the next."""
    exchange = {"send": {"text": b"?".hex()}, "receive": [{"text": READY_ANSWER.hex()}]}
    check = _EVERY_SECOND | {"tcp_health_check": exchange, "reuse_connection": False}
    return on_socket(READY) | {"health_checks": [check]}


def replicated(name: str, addresses: Sequence[Address], *, is_mutual_tls: bool) -> Json:
    # This ends the calls to a replica that hangs, or whose machine has vanished.
    pings = {"connection_keepalive": {"interval": "3s", "timeout": "4s"}}
    cluster = _cluster(name, [socket_address(address) for address in addresses], **pings) | {
        "type": "STRICT_DNS",
        "dns_lookup_family": "ALL",
        "dns_refresh_rate": "2s",
        "connect_timeout": "2s",
        "ignore_health_on_host_removal": True,
        # With no healthy replica at all, try them anyway: one may just have come back.
        "common_lb_config": {"healthy_panic_threshold": {"value": 1}},
    }
    if name != METRICS:
        cluster["health_checks"] = [_EVERY_SECOND | {"grpc_health_check": {}}]
    if is_mutual_tls:
        cluster["transport_socket"] = tls.to_services("http/1.1" if name == METRICS else "h2")
    return cluster


def _cluster(name: str, addresses: Sequence[Json], **http2: object) -> Json:
    endpoints = [{"endpoint": {"address": address}} for address in addresses]
    limits = ("max_connections", "max_pending_requests", "max_requests", "max_retries")
    protocol = (
        {"http_protocol_options": {}}
        if name == METRICS
        else {"http2_protocol_options": http2_options() | http2}
    )
    return {
        "name": name,
        "connect_timeout": "5s",
        "per_connection_buffer_limit_bytes": STREAM_WINDOW_BYTES,
        "circuit_breakers": {"thresholds": [dict.fromkeys(limits, MAX_CALLS)]},
        "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": endpoints}]},
        "typed_extension_protocol_options": {
            "envoy.extensions.upstreams.http.v3.HttpProtocolOptions": typed(
                "upstreams.http.v3.HttpProtocolOptions",
                explicit_http_config=protocol,
            )
        },
    }
