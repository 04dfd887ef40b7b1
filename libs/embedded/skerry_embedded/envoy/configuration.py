"""Configures Envoy as the front door of the API and of users' services."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import duration_pb2
from google.rpc import error_details_pb2

from skerry.addresses import Address
from skerry.descriptors import public_api, public_services
from skerry_chassis import data_plane
from skerry_embedded import disk
from skerry_embedded.envoy import clusters, json_fields
from skerry_embedded.envoy.clusters import MAX_CALLS, STREAM_WINDOW_BYTES
from skerry_embedded.envoy.program import ENVOY_CONFIG
from skerry_embedded.envoy.services_listener import FROM_THE_GATEWAY, services_listener
from skerry_embedded.envoy.shapes import Json, extension, has_status, listener
from skerry_embedded.envoy.tls import KeyPair, MutualTls, from_clients, write_secrets
from skerry_embedded.layout import ENVOY_ADMIN, METRICS, READY, XDS, socket_path

DESCRIPTOR_SET = "api.binpb"

# The service that answers each proto package.
OWNERS = {
    "skerry.runs": "runs",
    "skerry.fleets": "fleets",
    "skerry.offers": "offers",
    "skerry.metering": "metering",
    "skerry.gateway": "agent-gateway",
    "grpc.reflection": "runs",
    "grpc.health": "runs",
}
STANDARD_SERVICES = [
    "grpc.reflection.v1.ServerReflection",
    "grpc.reflection.v1alpha.ServerReflection",
    "grpc.health.v1.Health",
]

MAX_REQUEST_BYTES = 4 << 20
MAX_JSON_REPLY_BYTES = 64 << 20

# Envoy's own replies to JSON calls, by HTTP status, as google.rpc.Status like the services'.
_BODY = "%LOCAL_REPLY_BODY%"
JSON_ERRORS = {
    400: (3, json_fields.REFUSAL + _BODY),
    404: (12, "There is no such method. Call POST /<service>/<method>."),
    413: (8, f"The request is larger than {MAX_REQUEST_BYTES >> 20} MiB."),
    503: (14, f"The service is down or restarting; try again. {_BODY}"),
}


@dataclass(frozen=True)
class Wiring:
    api: Address
    services: Address
    tls: KeyPair | None = None
    # By service. Without them, each service is a socket in Envoy's folder.
    replicas: Mapping[str, Sequence[Address]] | None = None
    mutual_tls: MutualTls | None = None


def write_config(folder: Path, wiring: Wiring) -> None:
    """Envoy must run in `folder`, as the gateway does."""
    counted = [{"suffix": f".{name}"} for name in data_plane.COUNTED]
    counted.append({"prefix": f"cluster.{READY}.membership_"})
    tls = from_clients() if wiring.tls else None
    config = {
        "node": {"id": "embedded", "cluster": "skerry"},
        "admin": {"address": {"pipe": {"path": socket_path(ENVOY_ADMIN)}}},
        "dynamic_resources": {"ads_config": _discovery(), "cds_config": FROM_THE_GATEWAY},
        "static_resources": {
            "listeners": [_listener(wiring, tls), services_listener(wiring.services, tls)],
            "clusters": _clusters(wiring),
        },
        # The gateway and /readyz read these, and nothing reads any other.
        "stats_config": {"stats_matcher": {"inclusion_list": {"patterns": counted}}},
        "stats_flush_on_admin": True,
        "overload_manager": {
            "refresh_interval": "60s",
            "resource_monitors": [
                extension(
                    "envoy.resource_monitors.global_downstream_max_connections",
                    "resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig",
                    max_active_downstream_connections=MAX_CALLS,
                )
            ],
        },
    }
    write_secrets(folder, wiring.tls, wiring.mutual_tls)
    disk.write_private(folder / ENVOY_CONFIG, json.dumps(config, indent=2))
    (folder / DESCRIPTOR_SET).write_bytes(_descriptor_set())


def _clusters(wiring: Wiring) -> list[Json]:
    if wiring.replicas is None:
        return [clusters.on_socket(name) for name in sorted({*OWNERS.values(), XDS, METRICS})]
    services = [
        clusters.replicated(name, addresses, is_mutual_tls=wiring.mutual_tls is not None)
        for name, addresses in wiring.replicas.items()
    ]
    return [*services, clusters.on_socket(XDS), clusters.watched_gateway()]


def _discovery() -> Json:
    again = {"retry_back_off": {"base_interval": "0.100s", "max_interval": "0.300s"}}
    return {
        "api_type": "GRPC",
        "transport_api_version": "V3",
        "set_node_on_first_message_only": True,
        "grpc_services": [{"envoy_grpc": {"cluster_name": XDS, "retry_policy": again}}],
    }


def _descriptor_set() -> bytes:
    """The API and the types of error details, without which an error's JSON would be empty."""
    api = public_api()
    present = {file.name for file in api.file}
    for file in (duration_pb2.DESCRIPTOR, error_details_pb2.DESCRIPTOR):
        if file.name not in present:
            api.file.add().ParseFromString(file.serialized_pb)
    return api.SerializeToString()


def _listener(wiring: Wiring, tls: Json | None) -> Json:
    routes, filters = _routes(), _filters()
    if wiring.replicas is not None:
        routes["retry_policy"] = clusters.ON_ANOTHER_REPLICA
        filters.insert(0, _readiness())
    return listener(
        "api",
        wiring.api,
        STREAM_WINDOW_BYTES,
        tls,
        stream_idle_timeout="0s",
        http2_protocol_options=clusters.http2_options(),
        route_config={"virtual_hosts": [routes]},
        http_filters=filters,
        local_reply_config={"mappers": [_json_error(status) for status in JSON_ERRORS]},
    )


def _readiness() -> Json:
    """It asks after its own gateway alone: the name of them all may list only ready ones."""
    return extension(
        "envoy.filters.http.health_check",
        "filters.http.health_check.v3.HealthCheck",
        pass_through_mode=False,
        headers=[{"name": ":path", "string_match": {"exact": "/readyz"}}],
        cluster_min_healthy_percentages={READY: {"value": 100}},
    )


def _routes() -> Json:
    routes = [
        {
            "match": {"prefix": f"/{service}/"},
            "route": {"cluster": OWNERS[service.rsplit(".", 2)[0]], "timeout": "0s"},
        }
        for service in public_services() + STANDARD_SERVICES
    ]
    off = {"@type": "type.googleapis.com/envoy.config.route.v3.FilterConfig", "disabled": True}
    metrics = {
        "match": {"path": "/metrics"},
        "route": {"cluster": METRICS, "timeout": "60s"},
        "typed_per_filter_config": {"envoy.filters.http.grpc_json_transcoder": off},
    }
    alive = {
        "match": {"path": "/livez"},
        "direct_response": {"status": 200},
        "typed_per_filter_config": metrics["typed_per_filter_config"],
    }
    return {
        "name": "api",
        "domains": ["*"],
        "routes": [*routes, metrics, alive],
        "request_body_buffer_limit": MAX_REQUEST_BYTES,
    }


def _filters() -> list[Json]:
    field_check = extension(
        "envoy.filters.http.lua",
        "filters.http.lua.v3.Lua",
        default_source_code={"inline_string": json_fields.lua_filter(public_api())},
    )
    transcoder = extension(
        "envoy.filters.http.grpc_json_transcoder",
        "filters.http.grpc_json_transcoder.v3.GrpcJsonTranscoder",
        proto_descriptor=DESCRIPTOR_SET,
        services=public_services(),
        auto_mapping=True,
        convert_grpc_status=True,
        max_request_body_size=MAX_REQUEST_BYTES,
        max_response_body_size=MAX_JSON_REPLY_BYTES,
        request_validation_options={
            "reject_unknown_method": True,
            "reject_unknown_query_parameters": True,
        },
        print_options={
            "preserve_proto_field_names": True,
            "always_print_primitive_fields": True,
            "stream_newline_delimited": True,
        },
    )
    return [
        extension("envoy.filters.http.grpc_web", "filters.http.grpc_web.v3.GrpcWeb"),
        field_check,
        transcoder,
        extension("envoy.filters.http.router", "filters.http.router.v3.Router"),
    ]


def _json_error(status: int) -> Json:
    code, message = JSON_ERRORS[status]
    conditions = [
        has_status(status),
        {"header_filter": {"header": {"name": json_fields.JSON_HEADER, "present_match": True}}},
    ]
    return {
        "filter": {"and_filter": {"filters": conditions}},
        "body_format_override": {"json_format": {"code": code, "message": message}},
    }
