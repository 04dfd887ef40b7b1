"""Users' tokens: JWTs signed with Ed25519."""

from collections.abc import Mapping
from datetime import datetime

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from skerry_chassis.ids import new_id

ALGORITHM = "EdDSA"
ISSUER = "skerry"


def sign_token(user: str, key_id: str, key: Ed25519PrivateKey, now: datetime) -> str:
    claims = {"iss": ISSUER, "sub": user, "jti": new_id(), "iat": now}
    return jwt.encode(claims, key, ALGORITHM, headers={"kid": key_id})


def token_user(token: str, public_keys: Mapping[str, bytes]) -> str | None:
    """The user whom a token names, or None unless one of the keys signed it."""
    try:
        key_id = jwt.get_unverified_header(token).get("kid", "")
        if key_id not in public_keys:
            return None
        claims = jwt.decode(
            token,
            Ed25519PublicKey.from_public_bytes(public_keys[key_id]),
            [ALGORITHM],
            issuer=ISSUER,
            # Replicas' clocks differ, so a new token may seem to come from the future.
            options={"require": ["sub", "jti"], "verify_iat": False},
        )
    except (jwt.InvalidTokenError, ValueError):
        return None
    return str(claims["sub"])
