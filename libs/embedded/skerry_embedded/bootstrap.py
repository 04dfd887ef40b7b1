"""What a new deployment needs once: its keys, and a first admin's token."""

import asyncio
import contextlib
import os
import secrets
import shutil
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from skerry.addresses import Address, parse_address
from skerry.gateway.v1.internal_pb2 import IssueAdminTokenRequest
from skerry.gateway.v1.internal_pb2_grpc import IdentityServiceStub
from skerry_chassis import mutual_tls
from skerry_chassis.listening import as_ip
from skerry_chassis.peers import Peer
from skerry_chassis.settings import StartupError, setting
from skerry_embedded import disk
from skerry_embedded.errors import ConfigError, ServerError
from skerry_embedded.keys import new_encryption_key, new_service_token

CERTIFICATE_LIFETIME = timedelta(days=3650)
_LAST_TRY_SECONDS = 10
_MTLS_FILES = (mutual_tls.AUTHORITY, mutual_tls.CERTIFICATE, mutual_tls.KEY)


def make_keys(folder: Path) -> list[Path]:
    """Returns what it made. What is there already stays as it is."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    texts = {
        folder / "service-token": new_service_token(),
        folder / "encryption-key": new_encryption_key(),
    }
    made = [path for path in texts if not os.path.lexists(path)]
    for path in made:
        disk.write_private(path, texts[path], durable=True)
    certificates = folder / "mtls"
    if not (present := [name for name in _MTLS_FILES if (certificates / name).exists()]):
        draft = folder / "mtls.new"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        for name, pem in _certificates().items():
            disk.write_private(draft / name, pem.decode(), durable=True)
        made.append(draft.rename(certificates))
    elif len(present) < len(_MTLS_FILES):
        raise ServerError(
            f"{certificates} has only {' and '.join(present)}. Restore the rest, or remove the "
            "folder to have a new set made, which every part must then be given."
        )
    disk.sync(folder)
    return made


def _certificates() -> dict[str, bytes]:
    """The authority's own key is dropped, so that nothing else can ever be signed with it."""
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = f"Skerry {secrets.token_hex(4)}"
    signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    authority = (
        _draft(issuer, issuer, signer)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs, critical=True)
    )
    both_ways = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    name = mutual_tls.INTERNAL_NAME
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    own = (
        _draft(name, issuer, key)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage(both_ways), critical=False)
        .add_extension(signed_by, critical=False)
    )
    return {
        mutual_tls.AUTHORITY: authority.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM),
        mutual_tls.CERTIFICATE: own.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM),
        mutual_tls.KEY: key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    }


def _draft(subject: str, issuer: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]))
        .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, issuer)]))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + CERTIFICATE_LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def admin_token() -> str:
    try:
        return asyncio.run(_issue())
    except StartupError as error:
        raise ConfigError(f"{error} Run this with a gateway's environment.") from None


async def _issue() -> str:
    token = setting("SKERRY_SERVICE_TOKEN_FILE", lambda path: Path(path).read_text().strip())
    tls = mutual_tls.configured()
    if address := os.environ.get("SKERRY_GATEWAY_ADDRESS"):
        peer = setting("SKERRY_GATEWAY_ADDRESS", lambda address: Peer(address, token, tls))
    else:
        peer = Peer(address := setting("SKERRY_LISTEN", _from_this_machine), token, tls)
    async with peer.channel:
        issue = partial(IdentityServiceStub(peer.channel).IssueAdminToken, IssueAdminTokenRequest())
        with contextlib.suppress(grpc.aio.AioRpcError):
            return (await issue()).token
        try:  # Only a call that does not wait is told why there is no connection.
            return (await issue(timeout=_LAST_TRY_SECONDS, wait_for_ready=False)).token
        except grpc.aio.AioRpcError as error:
            raise ServerError(
                f"The gateway at {address} issued no token: {(error.details() or '').rstrip('.')}. "
                "Check that it is running, and that this has its SKERRY_MTLS_DIR and service token."
            ) from None


def _from_this_machine(listen: str) -> str:
    host, port = parse_address(listen)
    return str(Address("127.0.0.1" if (ip := as_ip(host)) and ip.is_unspecified else host, port))
