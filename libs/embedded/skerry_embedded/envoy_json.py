"""The shapes that recur in Envoy's configuration."""

from typing import Any

from skerry_embedded.state import HOST

Json = dict[str, Any]


def typed(kind: str, **fields: object) -> Json:
    return {"@type": f"type.googleapis.com/envoy.extensions.{kind}", **fields}


def extension(name: str, kind: str, **fields: object) -> Json:
    return {"name": name, "typed_config": typed(kind, **fields)}


def has_status(status: int) -> Json:
    equals = {"op": "EQ", "value": {"default_value": status, "runtime_key": f"status_{status}"}}
    return {"status_code_filter": {"comparison": equals}}


def listener(name: str, port: int, buffer_bytes: int, **http: object) -> Json:
    manager = extension(
        "envoy.filters.network.http_connection_manager",
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix=name,
        **http,
    )
    return {
        "name": name,
        "address": {"socket_address": {"address": HOST, "port_value": port}},
        "enable_reuse_port": False,  # Or two homes would silently share the port.
        "per_connection_buffer_limit_bytes": buffer_bytes,
        "filter_chains": [{"filters": [manager]}],
    }
