"""The certificate of `skerry up`: the name that it goes by, and how its own client trusts it."""

import contextlib
import ipaddress
import ssl
from pathlib import Path

from cryptography import x509

from skerry.settings import is_loopback
from skerry_embedded import certificates
from skerry_embedded.config import TlsFiles
from skerry_embedded.errors import ConfigError, ServerError
from skerry_embedded.state import Tls


def check(files: TlsFiles, bind: str) -> Tls:
    """Raises ConfigError unless a client that has what the home's will have can connect."""
    try:
        certificate = certificates.check_pair(files.cert, files.key)
        authority = files.ca
        if authority:
            certificates.read_certificates(authority)
        elif certificate.issuer == certificate.subject:
            authority = files.cert
    except ServerError as error:
        raise ConfigError(str(error)) from None
    if not (names := _names(certificate)):
        raise ConfigError(
            f"The certificate {files.cert} has no subjectAltName, so clients would refuse it. "
            "Have it issued for the server's DNS name or IP address."
        )
    name = best_name(names, bind)
    _shake_hands(files, authority, name)
    return Tls(str(files.cert), str(files.key), str(authority) if authority else None, name)


def best_name(names: list[str], bind: str) -> str:
    """The one that most likely leads to `bind`. A wildcard's label is a guess, and comes last."""
    is_near = ipaddress.ip_address(bind).is_loopback

    def rank(name: str) -> tuple[bool, bool, bool]:
        return name.startswith("*"), is_loopback(f"{name}:0") != is_near, is_near and name != bind

    return min(names, key=rank).replace("*", "skerry")


def _names(certificate: x509.Certificate) -> list[str]:
    try:
        listed = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    addresses = listed.get_values_for_type(x509.IPAddress)
    return [*listed.get_values_for_type(x509.DNSName), *map(str, addresses)]


def _shake_hands(files: TlsFiles, authority: Path | None, name: str) -> None:
    """In memory, so that the chain is judged as a client will judge it."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    serving, asking = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    try:
        serving.load_cert_chain(files.cert, files.key)
        if authority:
            asking.load_verify_locations(authority)
        else:
            asking.load_default_certs()
        client = asking.wrap_bio(down, up, server_hostname=name)
        server = serving.wrap_bio(up, down, server_side=True)
        for side in (client, server) * 3:
            with contextlib.suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLCertVerificationError as error:
        trusted = f"the CA in {authority}" if authority else "the CAs that this system knows"
        raise ConfigError(
            f"The certificate {files.cert} does not verify against {trusted}: "
            f"{error.verify_message}. Set `tls.ca` to its root CA's certificate, and put any "
            "intermediate certificates after the server's in `tls.cert`."
        ) from None
    except (ssl.SSLError, ValueError) as error:
        raise ConfigError(f"The certificate {files.cert} cannot be used: {error}") from None
