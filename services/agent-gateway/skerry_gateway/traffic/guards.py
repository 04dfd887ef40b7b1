"""Who may call a service, as Envoy's JSON. No request waits for any call of ours."""

import base64
import json
from collections.abc import Iterable
from typing import Final

from skerry.common.v1.access_pb2 import ROLE_MEMBER
from skerry.gateway.v1.internal_pb2 import Policy
from skerry_chassis.data_plane import MEMBER_FILTER, SIGNATURE_FILTER, TOKEN_FILTER
from skerry_chassis.tokens import ALGORITHM, ISSUER
from skerry_gateway.traffic.clusters import Json

HTTP_FILTERS: Final = "type.googleapis.com/envoy.extensions.filters.http"
# Envoy replaces these with the token's claims, whatever the caller has put in them.
USER_HEADER: Final = "x-skerry-user"
TOKEN_ID_HEADER: Final = "x-skerry-token-id"
_INPUT: Final = "type.googleapis.com/envoy.type.matcher.v3.HttpRequestHeaderMatchInput"


def signature_check(policy: Policy) -> Json:
    keys = [
        {"kty": "OKP", "crv": "Ed25519", "alg": ALGORITHM, "kid": key_id, "x": _base64(key)}
        for key_id, key in sorted(policy.public_keys.items())
    ]
    provider = {
        "issuer": ISSUER,
        "local_jwks": {"inline_string": json.dumps({"keys": keys})},
        "from_headers": [
            {"name": "authorization", "value_prefix": prefix} for prefix in ("Bearer ", "bearer ")
        ],
        # A rate limit may go by this header. The route removes it.
        "forward": True,
        "claim_to_headers": [
            {"header_name": USER_HEADER, "claim_name": "sub"},
            {"header_name": TOKEN_ID_HEADER, "claim_name": "jti"},
        ],
        "clock_skew_seconds": 1,
        "jwt_cache_config": {"jwt_cache_size": 1000},
    }
    return {
        "name": SIGNATURE_FILTER,
        "typed_config": {
            "@type": f"{HTTP_FILTERS}.jwt_authn.v3.JwtAuthentication",
            "providers": {ISSUER: provider},
            "requirement_map": {ISSUER: {"provider_name": ISSUER}},
        },
    }


def for_all_routes(policy: Policy) -> Json:
    return {TOKEN_FILTER: _one_of(TOKEN_ID_HEADER, policy.token_ids)}


def members_of(policy: Policy, project: str) -> tuple[str, ...]:
    return tuple(user.name for user in policy.users if user.roles.get(project, 0) >= ROLE_MEMBER)


def for_members(members: Iterable[str]) -> Json:
    signed = {"@type": f"{HTTP_FILTERS}.jwt_authn.v3.PerRouteConfig", "requirement_name": ISSUER}
    return {SIGNATURE_FILTER: signed, MEMBER_FILTER: _one_of(USER_HEADER, members)}


def for_anyone() -> Json:
    return {TOKEN_FILTER: {"@type": f"{HTTP_FILTERS}.rbac.v3.RBACPerRoute"}}


def _one_of(header: str, values: Iterable[str]) -> Json:
    """A map, so that a request costs the same however many there are."""
    allow = {"@type": "type.googleapis.com/envoy.config.rbac.v3.Action", "name": "allow"}
    allowed = {value: {"action": {"name": "allow", "typed_config": allow}} for value in values}
    claimed = {"@type": _INPUT, "header_name": header}
    tree = {"input": {"name": header, "typed_config": claimed}, "exact_match_map": {"map": allowed}}
    rules: Json = {"matcher": {"matcher_tree": tree}} if allowed else {"rules": {}}
    return {"@type": f"{HTTP_FILTERS}.rbac.v3.RBACPerRoute", "rbac": rules}


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
