"""The routes by which requests reach a service, as Envoy's JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from skerry.gateway.v1.routes_pb2 import RouteModel, RouteRules
from skerry_chassis.data_plane import (
    LIMIT_FILTER,
    MAX_MODEL_REQUEST_BYTES,
    MODEL_FILTER,
    MODEL_METADATA,
)
from skerry_gateway.traffic import guards, limits
from skerry_gateway.traffic.clusters import Json, cluster_name, serving

RETRIES: Final = 3
# A larger body is passed on, but not kept for another try.
RETRIED_BODY_BYTES: Final = 1 << 20
_UNSENT: Final = "connect-failure,refused-stream,reset-before-request"
_IS_IDEMPOTENT: Final = {
    "name": ":method",
    "string_match": {"safe_regex": {"regex": "GET|HEAD|OPTIONS|PUT|DELETE"}},
}
_OFF: Final = {"@type": "type.googleapis.com/envoy.config.route.v3.FilterConfig", "disabled": True}
_ANOTHER_REPLICA: Final = {
    "name": "envoy.retry_host_predicates.previous_hosts",
    "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3"
        ".PreviousHostsPredicate"
    },
}


@dataclass(frozen=True)
class WaysIn:
    run_id: str
    rules: RouteRules
    members: Sequence[str]

    def by_path(self) -> list[Json]:
        prefix = f"/services/{self.rules.project}/{self.rules.name}"
        routes = [
            self._route(match, prefix, "", self.rules.auth)
            for match in ({"prefix": f"{prefix}/"}, {"path": prefix})
        ]
        for route in routes if self.rules.strip_prefix else ():
            route["route"]["prefix_rewrite"] = "/"
            route["request_headers_to_add"] = [_header("x-forwarded-prefix", prefix)]
        return [*_by_method(routes[0]), *_by_method(routes[1])]

    def by_host(self, domain: str) -> Json:
        name = f"{self.rules.name}.{self.rules.project}.{domain}"
        routes = _by_method(self._route({"prefix": "/"}, "", "", self.rules.auth))
        return {"name": name, "domains": [name], "routes": routes}

    def by_model(self, model: RouteModel) -> Json:
        base, own = _models_path(self.rules.project), model.prefix
        named = {
            "filter": MODEL_METADATA,
            "path": [{"key": "model"}],
            "value": {"string_match": {"exact": model.name}},
        }
        match = {"prefix": f"{base}/", "dynamic_metadata": [named]}
        route = self._route(match, base, own, has_auth=True)
        route["route"]["prefix_rewrite"] = f"{own}/"
        route["route"]["metadata_match"] = serving(model.key)
        route["request_body_buffer_limit"] = MAX_MODEL_REQUEST_BYTES
        return route

    def _route(self, match: Json, outer: str, inner: str, has_auth: bool) -> Json:
        guard = guards.for_members(self.members) if has_auth else guards.for_anyone()
        unused = [MODEL_FILTER] if self.rules.limits else [MODEL_FILTER, LIMIT_FILTER]
        return {
            "match": match,
            "route": {
                "cluster": cluster_name(self.run_id),
                "timeout": "0s",
                "retry_policy": _retries(_UNSENT),
                "rate_limits": list(limits.actions(self.run_id, self.rules.limits, outer, inner)),
            },
            "request_body_buffer_limit": RETRIED_BODY_BYTES,
            "request_headers_to_remove": [
                guards.TOKEN_ID_HEADER,
                "authorization" if has_auth else guards.USER_HEADER,
            ],
            "typed_per_filter_config": guard | dict.fromkeys(unused, _OFF),
        }


def model_routes(
    project: str, served: Sequence[tuple[WaysIn, RouteModel]], members: Sequence[str]
) -> list[Json]:
    """A request first meets the last of these, which reads its `model` and has it routed again."""
    base, guard = _models_path(project), guards.for_members(members)
    models = [
        {
            "id": model.name,
            "object": "model",
            "created": one.rules.create_time.seconds,
            "owned_by": project,
        }
        for one, model in served
    ]
    listing = {
        "match": {"path": f"{base}/models"},
        "direct_response": {
            "status": 200,
            "body": {"inline_string": json.dumps({"object": "list", "data": models})},
        },
        "response_headers_to_add": [_header("content-type", "application/json")],
        "typed_per_filter_config": guard,
    }
    # Not a direct response, for which Envoy would ignore the limit.
    unknown = {
        "match": {"prefix": f"{base}/"},
        "route": {"cluster": "none", "cluster_not_found_response_code": "NOT_FOUND"},
        "request_body_buffer_limit": MAX_MODEL_REQUEST_BYTES,
        "typed_per_filter_config": guard,
    }
    return [listing, *(one.by_model(model) for one, model in served), unknown]


def _models_path(project: str) -> str:
    return f"/models/{project}/v1"


def _by_method(route: Json) -> list[Json]:
    """An SSH forward always accepts, so a dead replica shows as a reset after the request."""
    safe = {
        **route,
        "match": {**route["match"], "headers": [_IS_IDEMPOTENT]},
        "route": {**route["route"], "retry_policy": _retries(f"{_UNSENT},reset")},
    }
    return [safe, route]


def _retries(conditions: str) -> Json:
    return {
        "retry_on": conditions,
        "num_retries": RETRIES,
        "retry_host_predicate": [_ANOTHER_REPLICA],
        "host_selection_retry_max_attempts": 10,
    }


def _header(name: str, value: str) -> Json:
    return {"header": {"key": name, "value": value}, "append_action": "OVERWRITE_IF_EXISTS_OR_ADD"}
