"""The shapes that recur in Envoy's configuration."""

from typing import Any

from skerry.addresses import Address

Json = dict[str, Any]


def typed(kind: str, **fields: object) -> Json:
    return {"@type": f"type.googleapis.com/envoy.extensions.{kind}", **fields}


def extension(name: str, kind: str, **fields: object) -> Json:
    return {"name": name, "typed_config": typed(kind, **fields)}


def has_status(status: int) -> Json:
    equals = {"op": "EQ", "value": {"default_value": status, "runtime_key": f"status_{status}"}}
    return {"status_code_filter": {"comparison": equals}}


def socket_address(address: Address) -> Json:
    both_families = {"ipv4_compat": True} if address.host == "::" else {}
    return {"socket_address": {"address": address.host, "port_value": address.port} | both_families}


def listener(
    name: str, address: Address, buffer_bytes: int, tls: Json | None = None, **http: object
) -> Json:
    manager = extension(
        "envoy.filters.network.http_connection_manager",
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix=name,
        **http,
    )
    secured = {"transport_socket": tls, "transport_socket_connect_timeout": "30s"} if tls else {}
    return {
        "name": name,
        "address": socket_address(address),
        "enable_reuse_port": False,  # Or two homes would silently share the port.
        "per_connection_buffer_limit_bytes": buffer_bytes,
        "filter_chains": [{"filters": [manager], **secured}],
    }
