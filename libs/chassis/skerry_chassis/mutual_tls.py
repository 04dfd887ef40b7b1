"""Mutual TLS between services, from the folder that SKERRY_MTLS_DIR names."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from skerry_chassis.settings import setting

# Replicas are dialled by address, so every certificate bears this one name.
INTERNAL_NAME = "skerry-internal"
AUTHORITY, CERTIFICATE, KEY = "ca.crt", "tls.crt", "tls.key"


@dataclass(frozen=True)
class MutualTls:
    folder: Path
    authority: bytes
    certificate: bytes
    key: bytes = field(repr=False)

    def for_server(self) -> grpc.ServerCredentials:
        pair = (self.key, self.certificate)
        return grpc.ssl_server_credentials([pair], self.authority, require_client_auth=True)

    def for_client(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(self.authority, self.key, self.certificate)


def configured() -> MutualTls | None:
    return setting("SKERRY_MTLS_DIR", _read, "")


def server_context() -> ssl.SSLContext | None:
    """For a listener that is not gRPC."""
    return _context(found.folder, ssl.PROTOCOL_TLS_SERVER) if (found := configured()) else None


def _read(text: str) -> MutualTls | None:
    if not text:
        return None
    folder = Path(text)
    files = [(folder / name).read_bytes() for name in (AUTHORITY, CERTIFICATE, KEY)]
    try:
        _shake_hands(folder)
    except ssl.SSLError as error:
        cause = getattr(error, "verify_message", None) or error.reason or "a file is not PEM"
        raise ValueError(
            f"{cause}. {CERTIFICATE} must be in date, signed by {AUTHORITY} for the name "
            f"{INTERNAL_NAME} as both server and client, and match {KEY}, which has no passphrase. "
            "`skerry bootstrap keys` makes such files"
        ) from None
    return MutualTls(folder, *files)


def _context(folder: Path, side: int) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(folder / AUTHORITY)
    context.load_cert_chain(folder / CERTIFICATE, folder / KEY, password="")
    return context


def _shake_hands(folder: Path) -> None:
    """With ourselves, since gRPC would show unfit files only as peers that never answer."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = _context(folder, ssl.PROTOCOL_TLS_CLIENT).wrap_bio(down, up, False, INTERNAL_NAME)
    server = _context(folder, ssl.PROTOCOL_TLS_SERVER).wrap_bio(up, down, server_side=True)
    for side in (client, server) * 3:
        try:
            side.do_handshake()
        except ssl.SSLWantReadError:
            continue
