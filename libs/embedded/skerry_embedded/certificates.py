"""Checks a certificate before Envoy gets it, since Envoy's own complaints name no remedy."""

from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from skerry_embedded.errors import ServerError

MAX_FILE_BYTES = 4 << 20
MIN_RSA_BITS = 2048
_CURVES = (ec.SECP256R1, ec.SECP384R1, ec.SECP521R1)


def read_certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(_read(path, "certificate"))
    except ValueError:
        raise ServerError(
            f"{path} holds no certificate. Name a PEM file, with `BEGIN CERTIFICATE` in it."
        ) from None


def check_pair(certificate_file: Path, key_file: Path) -> x509.Certificate:
    """Return the certificate, which is the first in its file."""
    certificate, key = read_certificates(certificate_file)[0], _read_key(key_file)
    if key.public_key() != certificate.public_key():
        raise ServerError(
            f"The key {key_file} does not belong to the certificate {certificate_file}. Name the "
            "key that it was issued for, and put the server's certificate before its issuers'."
        )
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if (now := datetime.now(UTC)) > end:
        raise ServerError(
            f"The certificate {certificate_file} expired on {end:%Y-%m-%d %H:%M} UTC. Renew it."
        )
    if now < start:
        raise ServerError(
            f"The certificate {certificate_file} is not valid until {start:%Y-%m-%d %H:%M} UTC. "
            "Check this machine's clock."
        )
    return certificate


def _read_key(path: Path) -> PrivateKeyTypes:
    try:
        key = load_pem_private_key(_read(path, "key"), password=None)
    except TypeError:
        raise ServerError(
            f"The key {path} has a passphrase. Make a copy without one: `openssl pkey -in FILE`."
        ) from None
    except (ValueError, UnsupportedAlgorithm):
        raise ServerError(
            f"{path} holds no private key. Name a PEM file, with `PRIVATE KEY` in it."
        ) from None
    is_rsa = isinstance(key, rsa.RSAPrivateKey) and key.key_size >= MIN_RSA_BITS
    is_ecdsa = isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, _CURVES)
    if not (is_rsa or is_ecdsa):
        raise ServerError(
            f"Envoy cannot use the key {path}. Have the certificate issued for an RSA key of at "
            f"least {MIN_RSA_BITS} bits, or for an ECDSA key on P-256, P-384 or P-521."
        )
    return key


def _read(path: Path, what: str) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise ServerError(f"Cannot read the {what} {path}: it is not a file.")
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES)
    except OSError as error:
        raise ServerError(f"Cannot read the {what} {path}: {error.strerror}.") from None
