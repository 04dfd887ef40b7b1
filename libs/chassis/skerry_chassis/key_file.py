"""The file of encryption keys: one on each line, in base64. The first seals, and all open.

A key is 32 bytes. One that `successor` made has 32 more, which carry the key for digests on, so
that stored digests go on matching.
"""

import base64
import codecs
import hashlib
import hmac
import os
import secrets
from collections.abc import Sequence
from pathlib import Path

KEY_BYTES = 32
MOST_KEYS = 16
_MOST_FILE_BYTES = 2**16


def sealing_key(key: bytes) -> bytes:
    return hmac.digest(key[:KEY_BYTES], b"seal", hashlib.sha256)


def digest_key(key: bytes) -> bytes:
    return key[KEY_BYTES:] or hmac.digest(key, b"digest", hashlib.sha256)


def successor(key: bytes) -> bytes:
    return secrets.token_bytes(KEY_BYTES) + digest_key(key)


def format_keys(keys: Sequence[bytes]) -> str:
    return "".join(f"{base64.b64encode(key).decode()}\n" for key in keys)


def read_keys(path: Path) -> list[bytes]:
    """Raises OSError, or a ValueError that quotes nothing of the file."""
    with path.open("rb") as file:
        data = file.read(_MOST_FILE_BYTES + 1)
    if len(data) > _MOST_FILE_BYTES:
        raise ValueError(f"{path} is too large for a file of keys")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    keys = []
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    for number, line in enumerate(text.splitlines(), 1):
        if word := line.partition("#")[0].strip():
            keys.append(_decode(word, f"line {number} of {path}"))
    if not 1 <= len(keys) <= MOST_KEYS:
        raise ValueError(
            f"{path} must hold 1 to {MOST_KEYS} keys of 32 bytes in base64, one a line"
        )
    return keys


def _decode(word: str, where: str) -> bytes:
    try:
        key = base64.b64decode(word.replace("-", "+").replace("_", "/"), validate=True)
    except ValueError:
        key = b""
    if len(key) not in (KEY_BYTES, 2 * KEY_BYTES):
        raise ValueError(
            f"{where} must hold 32 bytes in base64, or a whole line of `skerry key generate`"
        )
    return key


class KeyFile:
    """Follows the file, so that a rotation needs no restart."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path).absolute()
        self._stamp = self._present_stamp()
        self._keys = tuple(read_keys(self._path))

    def keys(self) -> tuple[bytes, ...]:
        """The last good ones, while the file is missing or half written."""
        try:
            if (stamp := self._present_stamp()) != self._stamp:
                self._keys, self._stamp = tuple(read_keys(self._path)), stamp
        except (OSError, ValueError):
            pass
        return self._keys

    def _present_stamp(self) -> tuple[int, ...]:
        status = os.stat(self._path)
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
