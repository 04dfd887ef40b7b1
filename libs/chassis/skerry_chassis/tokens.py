"""Users' tokens: JWTs signed with Ed25519."""

from collections.abc import Mapping
from typing import NamedTuple

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

ALGORITHM = "EdDSA"
ISSUER = "skerry"


class Claims(NamedTuple):
    """`policy_version` is the first to list the token, which tells a new one from a revoked one."""

    id: str
    user: str
    policy_version: int
    issued: int
    expires: int | None = None


def sign_token(claims: Claims, key_id: str, key: Ed25519PrivateKey) -> str:
    """The same claims and key always give the same token."""
    payload = {
        "iss": ISSUER,
        "sub": claims.user,
        "jti": claims.id,
        "iat": claims.issued,
        "pv": claims.policy_version,
    }
    if claims.expires is not None:
        payload["exp"] = claims.expires
    return jwt.encode(payload, key, ALGORITHM, headers={"kid": key_id})


def read_token(token: str, public_keys: Mapping[str, bytes]) -> Claims | None:
    """What a token says, or None unless one of the keys signed it. It may have expired."""
    try:
        key_id = jwt.get_unverified_header(token).get("kid", "")
        if key_id not in public_keys:
            return None
        said = jwt.decode(
            token,
            Ed25519PublicKey.from_public_bytes(public_keys[key_id]),
            [ALGORITHM],
            issuer=ISSUER,
            # Replicas' clocks differ, so a new token may seem to come from the future.
            options={
                "require": ["sub", "jti", "iat", "pv"],
                "verify_iat": False,
                "verify_exp": False,
            },
        )
    except (jwt.InvalidTokenError, ValueError):
        return None
    return Claims(said["jti"], said["sub"], said["pv"], said["iat"], said.get("exp"))


def awaits_key(token: str, public_keys: Mapping[str, bytes], policy_version: int) -> bool:
    """Whether it says that it is from a later policy, with a new key. Nothing is verified."""
    try:
        key_id = jwt.get_unverified_header(token).get("kid", "")
        version = jwt.decode(token, options={"verify_signature": False}).get("pv")
    except (jwt.InvalidTokenError, ValueError):
        return False
    return key_id not in public_keys and isinstance(version, int) and version > policy_version
