"""The secrets that the services share."""

import base64
import secrets

from skerry_embedded import disk
from skerry_embedded.errors import ServerError
from skerry_embedded.layout import Home


def new_encryption_key() -> str:
    return base64.b64encode(secrets.token_bytes(32)).decode()


def new_service_token() -> str:
    return secrets.token_urlsafe(32)


def ensure_keys(home: Home, *, has_data: bool) -> None:
    if not home.encryption_key.exists():
        if has_data:
            raise ServerError(
                f"The database exists, but its encryption key {home.encryption_key} is missing. "
                "Restore that file from a backup: a new key could not read what is stored. "
                "To start afresh instead, use a new home and an empty database."
            )
        disk.write_private(home.encryption_key, new_encryption_key(), durable=True)
        disk.sync(home.root)
    if not home.service_token.exists():
        disk.write_private(home.service_token, new_service_token(), durable=True)
