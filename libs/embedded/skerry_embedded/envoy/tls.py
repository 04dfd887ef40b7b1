"""TLS in Envoy's configuration. Envoy reads the files again when one is moved into their folder."""

import json
from dataclasses import dataclass
from pathlib import Path

from skerry_embedded import disk
from skerry_embedded.envoy.shapes import Json, extension, typed

INTERNAL_NAME = "skerry-internal"
_TLS = "transport_sockets.tls.v3"


@dataclass(frozen=True)
class KeyPair:
    certificate: Path
    key: Path


@dataclass(frozen=True)
class MutualTls:
    folder: Path

    @property
    def authority(self) -> Path:
        return self.folder / "ca.crt"

    @property
    def pair(self) -> KeyPair:
        return KeyPair(self.folder / "tls.crt", self.folder / "tls.key")


def write_secrets(folder: Path, public: KeyPair | None, mutual: MutualTls | None) -> None:
    """These name the files and hold no key. Only a secret that is discovered is watched."""
    secrets = {}
    if public:
        secrets["public"] = _certificate(public)
    if mutual:
        secrets["internal"] = _certificate(mutual.pair)
        secrets["internal-ca"] = {
            "validation_context": {
                "trusted_ca": {"filename": str(mutual.authority)},
                "match_typed_subject_alt_names": [
                    {"san_type": "DNS", "matcher": {"exact": INTERNAL_NAME}}
                ],
            }
        }
    for name, secret in secrets.items():
        resources = [typed(f"{_TLS}.Secret", name=name, **secret)]
        disk.write_private(folder / _file_of(name), json.dumps({"resources": resources}))


def from_clients() -> Json:
    context = {
        "alpn_protocols": ["h2", "http/1.1"],
        "tls_params": {"tls_minimum_protocol_version": "TLSv1_2"},
        "tls_certificate_sds_secret_configs": [_secret("public")],
    }
    return _socket("DownstreamTlsContext", common_tls_context=context)


def to_services(protocol: str) -> Json:
    context = {
        "alpn_protocols": [protocol],
        "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
        "tls_certificate_sds_secret_configs": [_secret("internal")],
        "validation_context_sds_secret_config": _secret("internal-ca"),
    }
    return _socket("UpstreamTlsContext", sni=INTERNAL_NAME, common_tls_context=context)


def _socket(kind: str, **fields: object) -> Json:
    return extension("envoy.transport_sockets.tls", f"{_TLS}.{kind}", **fields)


def _certificate(pair: KeyPair) -> Json:
    return {
        "tls_certificate": {
            "certificate_chain": {"filename": str(pair.certificate)},
            "private_key": {"filename": str(pair.key)},
        }
    }


def _secret(name: str) -> Json:
    source = {"path_config_source": {"path": f"./{_file_of(name)}"}, "resource_api_version": "V3"}
    return {"name": name, "sds_config": source}


def _file_of(name: str) -> str:
    return f"tls-{name}.json"
