"""A private certificate authority."""

import ipaddress
import itertools
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM
_numbers = itertools.count()


class Pair(NamedTuple):
    cert: Path
    key: Path


def _name(common_name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _alternative(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


class Authority:
    def __init__(self, folder, parent=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.name = _name(f"Test authority {next(_numbers)}")
        usage = x509.KeyUsage(*[False] * 5, True, True, False, False)
        extensions = [x509.BasicConstraints(ca=True, path_length=None), usage]
        self.file = self.folder / "ca.crt"
        self.file.write_bytes((parent or self)._sign(self.name, self.key, extensions, (-1, 30)))
        self._chain = self.file.read_bytes() if parent else b""

    def issue(self, *names, days=(-1, 30), stem=None, key=None):
        """`days` says from when to when it is valid."""
        key = key or ec.generate_private_key(ec.SECP256R1())
        extensions = [x509.SubjectAlternativeName(map(_alternative, names))] if names else []
        stem = self.folder / (stem or f"server-{next(_numbers)}")
        pair = Pair(stem.with_suffix(".crt"), stem.with_suffix(".key"))
        pair.cert.write_bytes(self._sign(_name("server"), key, extensions, days) + self._chain)
        plain = serialization.NoEncryption()
        pair.key.write_bytes(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, plain))
        return pair

    def _sign(self, subject, key, extensions, days):
        start, end = (datetime.now(UTC) + timedelta(days=count) for count in days)
        builder = x509.CertificateBuilder(
            self.name, subject, key.public_key(), x509.random_serial_number(), start, end
        )
        for extension in extensions:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        for identifier in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()),
        ):
            builder = builder.add_extension(identifier, critical=False)
        return builder.sign(self.key, hashes.SHA256()).public_bytes(PEM)
