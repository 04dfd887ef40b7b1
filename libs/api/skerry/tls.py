"""Opens a channel, with TLS or without, and says why a handshake failed."""

import os
from collections.abc import Sequence
from pathlib import Path

import grpc

from skerry.errors import SettingsError
from skerry.home import Credentials

_MAX_CA_BYTES = 4 << 20
_PROBE_SECONDS = 3


def open_channel(server: Credentials, options: Sequence[tuple[str, int | str]]) -> grpc.Channel:
    target = f"dns:///{server.address}"
    if not server.tls:
        return grpc.insecure_channel(target, options)
    if server.server_name:
        options = [*options, ("grpc.ssl_target_name_override", server.server_name)]
    roots = read_authorities(server.ca_file) if server.ca_file else system_authorities()
    return grpc.secure_channel(target, grpc.ssl_channel_credentials(roots), options)


def read_authorities(path: str) -> bytes:
    import ssl

    try:
        with open(path, "rb") as file:
            text = file.read(_MAX_CA_BYTES).decode("ascii", errors="ignore")
        # gRPC would report a damaged file as a server that is down.
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError):
        raise SettingsError(
            f"The CA file {path} holds no certificate, or a damaged one. "
            "Name a PEM file, with `BEGIN CERTIFICATE` in it."
        ) from None
    except OSError as error:
        raise SettingsError(f"Cannot read the CA file {path}: {error.strerror}.") from None
    return text.encode()


def system_authorities() -> bytes | None:
    """None leaves it to gRPC's own list, which lacks those that a company has added."""
    import ssl

    if (bundle := ssl.get_default_verify_paths().cafile) and os.access(bundle, os.R_OK):
        return Path(bundle).read_bytes()
    stored = ssl.create_default_context().get_ca_certs(binary_form=True)
    return "".join(map(ssl.DER_cert_to_PEM_cert, stored)).encode() or None


def explain_failure(details: str, server: Credentials) -> str | None:
    """Say what about TLS kept a connection from opening, if anything did."""
    details, at = details.lower(), f"Skerry at {server.url}"
    if not server.tls:
        was_dropped = any(word in details for word in ("closed", "reset", "end of tcp", "pipe"))
        if was_dropped and _speaks_tls(server.address):
            return f"{at} expects TLS. Write its address as https://{server.address}."
    elif "wrong_version_number" in details:
        return f"{at} does not speak TLS. If it is meant not to, leave out `https://`."
    elif "hostname verification" in details or "not in peer certificate" in details:
        name = server.server_name or server.host
        return (
            f"{at} has a certificate that is not for {name}. Use a name that the certificate lists."
        )
    elif "has expired" in details or "not yet valid" in details:
        return (
            f"{at} has a certificate that has expired or is not valid yet. "
            "Its operator must renew it, unless this machine's clock is wrong."
        )
    elif "certificate_verify_failed" in details:
        trusted = f"the CA in {server.ca_file}" if server.ca_file else "a CA that this system knows"
        return (
            f"{at} has a certificate that is not trusted: it is not signed by {trusted}. "
            "Name its CA's certificate with SKERRY_CA_FILE, or with `skerry login --ca-file`."
        )
    return None


def _speaks_tls(address: str) -> bool:
    """A TLS port hangs up on plain text without a word. This sends nothing but a handshake."""
    import socket
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    host, _, port = address.rpartition(":")
    try:
        with (
            socket.create_connection((host.strip("[]"), int(port)), _PROBE_SECONDS) as plain,
            context.wrap_socket(plain, server_hostname=host.strip("[]")),
        ):
            return True
    except (OSError, ValueError):
        return False
