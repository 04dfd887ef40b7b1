"""Encryption of values at rest."""

import hashlib
import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

FORMAT = b"\x01"
NONCE_BYTES = 12


class WrongKey(Exception):
    def __init__(self) -> None:
        super().__init__(
            "Stored data does not open with this encryption key. "
            "Restore the key file that belongs to this database."
        )


class Sealer:
    """AES-256-GCM. `owner` names the row, so that a value cannot be moved to another one."""

    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(hmac.digest(key, b"seal", hashlib.sha256))
        self._digest_key = hmac.digest(key, b"digest", hashlib.sha256)

    def seal(self, data: bytes, owner: str) -> bytes:
        nonce = os.urandom(NONCE_BYTES)
        return FORMAT + nonce + self._cipher.encrypt(nonce, data, owner.encode())

    def open(self, sealed: bytes, owner: str) -> bytes:
        body = sealed.removeprefix(FORMAT)
        try:
            return self._cipher.decrypt(body[:NONCE_BYTES], body[NONCE_BYTES:], owner.encode())
        except InvalidTag:
            raise WrongKey from None

    def digest(self, data: bytes) -> bytes:
        """A fingerprint from which a short secret in `data` cannot be guessed."""
        return hmac.digest(self._digest_key, data, hashlib.sha256)
