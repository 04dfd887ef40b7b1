"""Reading an SSH public key. No message repeats the text, which may be a private key."""

import base64
import hashlib
import re
from typing import BinaryIO, NamedTuple

MAX_CHARACTERS = 16 * 1024
MAX_COMMENT = 200
MIN_RSA_BITS = 2048
MAX_RSA_BITS = 16384

MAKE_ONE = "make a key with `ssh-keygen -t ed25519`, and give its `.pub` file"
DAMAGED = "is damaged or cut short; `ssh-keygen -y -f PRIVATE_KEY` prints the public key again"

# How many fields follow the type's name in the wire format.
_FIELDS = {
    "ssh-ed25519": 1,
    "ssh-rsa": 2,
    "ecdsa-sha2-nistp256": 2,
    "ecdsa-sha2-nistp384": 2,
    "ecdsa-sha2-nistp521": 2,
    "sk-ssh-ed25519@openssh.com": 2,
    "sk-ecdsa-sha2-nistp256@openssh.com": 3,
}
_PRIVATE = re.compile(r"BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File|b3BlbnNzaC1rZXktdjE")


class BadPublicKey(ValueError):
    """Its text continues a sentence that begins with the file's or the field's name."""


class PublicKey(NamedTuple):
    line: str
    fingerprint: str
    comment: str


def fingerprint(wire: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(wire).digest()).decode().rstrip("=")


def is_fingerprint(text: str) -> bool:
    return re.fullmatch(r"SHA256:[A-Za-z0-9+/]{43}", text) is not None


def read_public_key_file(stream: BinaryIO) -> PublicKey:
    data = stream.read(4 * MAX_CHARACTERS + 1)
    # PowerShell's `>` writes UTF-16. Only the comment can be in some other encoding.
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8"
    return read_public_key(data.decode(encoding, errors="replace"))


def read_public_key(text: str) -> PublicKey:
    """Read the one key of a `.pub` file, or raise BadPublicKey."""
    kind, *rest = _only_line(text).split(maxsplit=2)
    _check_kind(kind, rest)
    try:
        wire = base64.b64decode(rest[0] if rest else "", validate=True)
    except ValueError:
        raise BadPublicKey(DAMAGED) from None
    fields = _split(wire)
    if fields[:1] != [kind.encode()] or len(fields) != 1 + _FIELDS[kind]:
        raise BadPublicKey(DAMAGED)
    if kind == "ssh-rsa":
        _check_rsa(fields[1], fields[2])
    elif "ed25519" in kind and len(fields[1]) != 32:
        raise BadPublicKey(DAMAGED)
    comment = "".join(each if each.isprintable() else " " for each in "".join(rest[1:]))
    line = f"{kind} {base64.b64encode(wire).decode()}"
    return PublicKey(line, fingerprint(wire), comment[:MAX_COMMENT].strip())


def _only_line(text: str) -> str:
    if _PRIVATE.search(text[:MAX_CHARACTERS]):
        raise BadPublicKey("is a private key, which must stay with you; give its `.pub` file")
    if len(text) > MAX_CHARACTERS:
        raise BadPublicKey(f"is too long for a public key; {MAKE_ONE}")
    if "BEGIN SSH2 PUBLIC KEY" in text or re.search("BEGIN (RSA )?PUBLIC KEY", text):
        form = "RFC4716" if "SSH2" in text else "PKCS8"
        raise BadPublicKey(f"is not in OpenSSH's form; convert it with `ssh-keygen -i -m {form}`")
    stripped = (line.strip() for line in re.split(r"[\r\n]", text.removeprefix("\ufeff")))
    lines = [line for line in stripped if line and not line.startswith("#")]
    if not lines:
        raise BadPublicKey(f"is empty; {MAKE_ONE}")
    if len(lines) > 1:
        raise BadPublicKey("has several lines; give one public key at a time, on one line")
    return lines[0]


def _check_kind(kind: str, rest: list[str]) -> None:
    if kind in _FIELDS:
        return
    if kind == "ssh-dss":
        raise BadPublicKey(f"is a DSA key, which is too weak; {MAKE_ONE}")
    if kind.endswith("-cert-v01@openssh.com"):
        raise BadPublicKey("is a certificate; give the key's own `.pub` file")
    if any(word in _FIELDS for word in " ".join(rest).split()):
        raise BadPublicKey("has options or a host before the key's type; take them out")
    raise BadPublicKey(f"is not an Ed25519, ECDSA or RSA public key; {MAKE_ONE}")


def _split(wire: bytes) -> list[bytes]:
    fields, start = [], 0
    while start < len(wire):
        end = start + 4 + int.from_bytes(wire[start : start + 4], "big")
        if end > len(wire):
            raise BadPublicKey(DAMAGED)
        fields.append(wire[start + 4 : end])
        start = end
    return fields


def _check_rsa(exponent: bytes, modulus: bytes) -> None:
    for number in (exponent, modulus):
        # With padding, one key would have several fingerprints, and so several owners.
        value = int.from_bytes(number, "big", signed=True)
        if value <= 0 or len(number) != value.bit_length() // 8 + 1:
            raise BadPublicKey(DAMAGED)
    bits = int.from_bytes(modulus, "big").bit_length()
    if not MIN_RSA_BITS <= bits <= MAX_RSA_BITS:
        sizes = f"{MIN_RSA_BITS} to {MAX_RSA_BITS}"
        raise BadPublicKey(f"is an RSA key of {bits} bits, and {sizes} are needed; {MAKE_ONE}")
