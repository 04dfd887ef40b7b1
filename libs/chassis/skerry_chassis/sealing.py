"""Encryption of values at rest."""

import hashlib
import hmac
import os
from functools import lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from skerry_chassis.key_file import MOST_KEYS, KeyFile, digest_key, sealing_key

FORMAT = b"\x01"
NONCE_BYTES = 12


class WrongKey(Exception):
    def __init__(self) -> None:
        super().__init__(
            "Stored data does not open with this encryption key. "
            "Restore the key file that belongs to this database."
        )


class Sealer:
    """AES-256-GCM. `owner` names the row, so that a value cannot be moved to another one.

    Of a file's keys the first seals, and any may open.
    """

    def __init__(self, key: bytes | KeyFile) -> None:
        self._keys = (lambda: (key,)) if isinstance(key, bytes) else key.keys

    def seal(self, data: bytes, owner: str) -> bytes:
        nonce = os.urandom(NONCE_BYTES)
        return FORMAT + nonce + _cipher(self._keys()[0]).encrypt(nonce, data, owner.encode())

    def open(self, sealed: bytes, owner: str) -> bytes:
        for key in self._keys():
            if (data := _open_with(key, sealed, owner)) is not None:
                return data
        raise WrongKey

    def is_current(self, sealed: bytes, owner: str) -> bool:
        """Whether the first key sealed it."""
        return _open_with(self._keys()[0], sealed, owner) is not None

    def digest(self, data: bytes) -> bytes:
        """A fingerprint from which a short secret in `data` cannot be guessed."""
        return hmac.digest(digest_key(self._keys()[0]), data, hashlib.sha256)


@lru_cache(MOST_KEYS)
def _cipher(key: bytes) -> AESGCM:
    return AESGCM(sealing_key(key))


def _open_with(key: bytes, sealed: bytes, owner: str) -> bytes | None:
    body = sealed.removeprefix(FORMAT)
    try:
        return _cipher(key).decrypt(body[:NONCE_BYTES], body[NONCE_BYTES:], owner.encode())
    except InvalidTag:
        return None
