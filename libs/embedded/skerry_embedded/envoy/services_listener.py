"""Envoy's second port, for users' services. It never changes: the gateway sends its routes."""

from skerry.addresses import Address
from skerry_chassis import data_plane
from skerry_embedded.envoy.shapes import Json, extension, has_status, listener, typed

BUFFER_BYTES = 256 << 10
# The gateway may be down, or have no service, and the API must not wait for it.
FROM_THE_GATEWAY = {"ads": {}, "resource_api_version": "V3", "initial_fetch_timeout": "0.001s"}
_JWT = "filters.http.jwt_authn.v3.JwtAuthentication"

# Envoy's own replies, by their status or by its flag for the cause.
_MESSAGES: dict[int | str, str] = {
    401: "Send a valid token as `Authorization: Bearer TOKEN`. `skerry token print` shows one.",
    403: "The token is revoked, or its user is not a member of the service's project.",
    413: f"A request to a model may have at most {data_plane.MAX_MODEL_REQUEST_BYTES >> 20} MiB.",
    429: "This is over the service's `rate_limits`. Try again later.",
    "NR": "There is no such service. `skerry get RUN` shows a service's address.",
    404: "The project serves no model of that name. GET /models/PROJECT/v1/models lists them.",
    "UH": "The service has no ready replica. `skerry get RUN` says why.",
    "UO": "The service has too many requests in flight. Try again later.",
    503: "The replica did not answer. `skerry get RUN` shows how it is.",
}


def services_listener(address: Address, tls: Json | None) -> Json:
    return listener(
        "services",
        address,
        BUFFER_BYTES,
        tls,
        http2_protocol_options={"initial_stream_window_size": BUFFER_BYTES},
        rds={"route_config_name": data_plane.ROUTE_TABLE, "config_source": FROM_THE_GATEWAY},
        http_filters=_filters(),
        upgrade_configs=[{"upgrade_type": "websocket"}],
        # Else `/open/../closed` would be judged as one service's path and sent as another's.
        normalize_path=True,
        merge_slashes=True,  # Else `//path` would escape the limit on `/path`.
        use_remote_address=True,
        request_headers_timeout="60s",
        stream_idle_timeout="3600s",
        local_reply_config={"mappers": [_reply(*pair) for pair in _MESSAGES.items()]},
    )


def _filters() -> list[Json]:
    signature = {
        "name": data_plane.SIGNATURE_FILTER,
        "config_discovery": {
            "config_source": FROM_THE_GATEWAY,
            # Until it has the keys, it refuses every route that asks for a token.
            "apply_default_config_without_warming": True,
            "default_config": typed(_JWT),
            "type_urls": [typed(_JWT)["@type"]],
        },
    }
    found = {"metadata_namespace": data_plane.MODEL_METADATA, "key": "model", "type": "STRING"}
    model = extension(
        data_plane.MODEL_FILTER,
        "filters.http.json_to_metadata.v3.JsonToMetadata",
        request_rules={
            "rules": [{"selectors": [{"key": "model"}], "on_present": found}],
            "allow_empty_content_type": True,
            "allow_content_types_regex": {"regex": ".*"},
        },
    )
    return [
        signature,
        extension(data_plane.TOKEN_FILTER, "filters.http.rbac.v3.RBAC"),
        extension(data_plane.MEMBER_FILTER, "filters.http.rbac.v3.RBAC"),
        model,
        extension(
            data_plane.LIMIT_FILTER,
            "filters.http.local_ratelimit.v3.LocalRateLimit",
            stat_prefix=data_plane.LIMIT_FILTER,
        ),
        extension(
            "envoy.filters.http.router",
            "filters.http.router.v3.Router",
            dynamic_stats=False,
            suppress_envoy_headers=True,
        ),
    ]


def _reply(cause: int | str, message: str) -> Json:
    """In the shape of OpenAI's errors, which its clients show."""
    flagged = {"response_flag_filter": {"flags": [cause]}}
    return {
        "filter": has_status(cause) if isinstance(cause, int) else flagged,
        "body_format_override": {"json_format": {"error": {"message": message}}},
    }
