"""Reads a home's config.yml."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from skerry.money import format_usd, parse_usd
from skerry_chassis.backends import BackendSettings
from skerry_embedded.backend_config import read_backends
from skerry_embedded.config_nodes import entries, parse_seconds, scalar
from skerry_embedded.errors import ConfigError
from skerry_embedded.layout import SERVICES
from skerry_spec import text
from skerry_spec.nodes import compose, line_of
from skerry_spec.problems import Report, SpecError, quote
from skerry_spec.scalars import BOOLEANS
from skerry_spec.units import parse_size_gb

MIN_LIMIT_BYTES = 1 << 20
MAX_LIMIT_BYTES = 1 << 40
FREE = format_usd(0)
_RETENTIONS = ("metrics_retention", "log_retention", "event_retention", "audit_retention")
# The keys of each setting that is a mapping.
SECTIONS = {
    "local_fleet": ("price",),
    "images": ("default", "python", "nvcc"),
    "services": ("domain", "url"),
    "tls": ("cert", "key", "ca"),
    "telemetry": ("port",),
}
KEYS = (
    *("local_fleet", "log_limit", "upload_limit", "upload_retention", "host_grace", "images"),
    *("backends", "services", "metrics_interval", *_RETENTIONS, "token_rate_limit"),
    *("tls", "telemetry"),
)
_HOST_NAME = r"[a-z0-9-]+(?:\.[a-z0-9-]+)*"


@dataclass(frozen=True)
class TlsFiles:
    cert: Path
    key: Path
    ca: Path | None = None


@dataclass(frozen=True)
class Config:
    local_fleet_price: str | None = FREE  # USD per hour, or None when the local fleet is off.
    log_limit_bytes: int | None = None
    upload_limit_bytes: int | None = None
    upload_retention_seconds: int | None = None
    host_grace_seconds: int | None = None
    metrics_interval_seconds: int | None = None
    retention_seconds: Mapping[str, int | None] = field(default_factory=dict)
    images: Mapping[str, str] = field(default_factory=dict)
    backends: Sequence[BackendSettings] = ()
    services: Mapping[str, str] = field(default_factory=dict)
    token_rate_limit: str | None = None  # Calls a second, or `off`.
    tls: TlsFiles | None = None
    telemetry_port: int | None = None

    def limits(self) -> dict[str, str]:
        """Those that are stated, as the services' settings."""
        limits = {
            "SKERRY_LOG_LIMIT_BYTES": self.log_limit_bytes,
            "SKERRY_UPLOAD_LIMIT_BYTES": self.upload_limit_bytes,
            "SKERRY_UPLOAD_RETENTION_SECONDS": self.upload_retention_seconds,
            "SKERRY_HOST_GRACE_SECONDS": self.host_grace_seconds,
            "SKERRY_METRICS_INTERVAL_SECONDS": self.metrics_interval_seconds,
            "SKERRY_TOKEN_RATE_LIMIT": self.token_rate_limit,
            **{f"SKERRY_{key.upper()}_SECONDS": one for key, one in self.retention_seconds.items()},
            **{f"SKERRY_{kind.upper()}_IMAGE": image for kind, image in self.images.items()},
            **{f"SKERRY_SERVICES_{key.upper()}": value for key, value in self.services.items()},
        }
        return {name: str(value) for name, value in limits.items() if value is not None}


def read_config(path: Path) -> Config:
    if not os.path.lexists(path):
        if (misnamed := path.with_suffix(".yaml")).exists():
            raise ConfigError(f"{misnamed}: Skerry does not read this; rename it to {path.name}")
        return Config()
    report = Report(str(path))
    try:
        # Text copied from a web page may have no-break spaces, which no setting needs.
        documents = compose(text.load(path).replace("\u00a0", " "), str(path))
        config = _config(report, documents[0], path.absolute().parent) if documents else Config()
        for extra in documents[1:]:
            report.add("", "this is a second document; remove the `---` above it", line_of(extra))
        report.raise_if_any()
    except SpecError as error:
        raise ConfigError(str(error)) from error
    return config


def _config(report: Report, document: yaml.Node, home: Path) -> Config:
    if not isinstance(document, yaml.MappingNode):
        remedy = "write settings as `key: value`, such as `log_limit: 256MB`"
        report.abort("", f"this is not a mapping; {remedy}", line_of(document))
    settings = entries(report, document, "", KEYS)

    def number(key: str, parse: Callable[[str], int]) -> int | None:
        return scalar(report, settings.get(key), key, parse)

    return Config(
        local_fleet_price=_local_fleet(report, settings.get("local_fleet")),
        log_limit_bytes=number("log_limit", _size_limit),
        upload_limit_bytes=number("upload_limit", _size_limit),
        upload_retention_seconds=number("upload_retention", parse_seconds),
        host_grace_seconds=number("host_grace", parse_seconds),
        metrics_interval_seconds=number("metrics_interval", _interval),
        retention_seconds={
            key: number(key, parse_seconds) for key in _RETENTIONS if key in settings
        },
        images=_images(report, settings.get("images")),
        backends=read_backends(report, settings.get("backends"), home),
        services=_services(report, settings.get("services")),
        token_rate_limit=scalar(
            report, settings.get("token_rate_limit"), "token_rate_limit", _rate
        ),
        tls=_tls(report, settings.get("tls"), home),
        telemetry_port=_telemetry_port(report, settings.get("telemetry")),
    )


def _local_fleet(report: Report, node: yaml.Node | None) -> str | None:
    if node is None:
        return FREE
    if isinstance(node, yaml.MappingNode):
        price = entries(report, node, "local_fleet", SECTIONS["local_fleet"]).get("price")
        return format_usd(scalar(report, price, "local_fleet.price", parse_usd) or 0)
    word = node.value.strip().lower() if isinstance(node, yaml.ScalarNode) else ""
    if (is_on := BOOLEANS.get(word)) is False:
        return None
    if is_on is None:
        remedy = "write `local_fleet: off` or `local_fleet: {price: 1.20}`"
        report.add("local_fleet", f"this is neither `off` nor a mapping; {remedy}", line_of(node))
    return FREE


def _section(
    report: Report, node: yaml.Node | None, key: str, example: str, needed: Sequence[str] = ()
) -> dict[str, yaml.Node]:
    if node is None:
        return {}
    remedy = f"write `{key}: {example}`"
    if not isinstance(node, yaml.MappingNode):
        report.add(key, f"this is not a mapping; {remedy}", line_of(node))
        return {}
    stated = entries(report, node, key, SECTIONS[key])
    for missing in (name for name in needed if name not in stated):
        report.add(key, f"`{missing}` is missing; {remedy}", line_of(node))
    return stated


def _images(report: Report, node: yaml.Node | None) -> dict[str, str]:
    stated = _section(report, node, "images", "{default: NAME}")
    return {
        kind: scalar(report, one, f"images.{kind}", _image) or "" for kind, one in stated.items()
    }


def _services(report: Report, node: yaml.Node | None) -> dict[str, str]:
    stated = _section(report, node, "services", "{domain: apps.example.com}")
    parsers = {"domain": _domain, "url": _url}
    return {
        key: scalar(report, stated[key], f"services.{key}", parse) or ""
        for key, parse in parsers.items()
        if key in stated
    }


def _tls(report: Report, node: yaml.Node | None, home: Path) -> TlsFiles | None:
    stated = _section(report, node, "tls", "{cert: FILE, key: FILE}", needed=["cert", "key"])
    cert, key, ca = (
        scalar(report, stated.get(name), f"tls.{name}", _file) for name in SECTIONS["tls"]
    )
    return TlsFiles(home / cert, home / key, home / ca if ca else None) if cert and key else None


def _telemetry_port(report: Report, node: yaml.Node | None) -> int | None:
    stated = _section(report, node, "telemetry", "{port: 9420}", needed=["port"])
    return scalar(report, stated.get("port"), "telemetry.port", _first_port)


def _file(value: str) -> str:
    if not value.strip() or not value.isprintable() or "-----BEGIN" in value:
        raise ValueError("this is not a file's path; write one like `tls/server.crt`")
    return os.path.expanduser(value)


def _first_port(value: str) -> int:
    last = 2**16 - len(SERVICES)
    if not re.fullmatch(r"[0-9]{1,5}", value.strip()) or not 0 < int(value) <= last:
        raise ValueError(f"{quote(value)} is not a port; use a number from 1 to {last}")
    return int(value)


def _rate(value: str) -> str:
    if BOOLEANS.get(value.strip().lower()) is False:
        return "off"
    if not re.fullmatch(r"[0-9]{1,6}", value.strip()) or int(value) == 0:
        raise ValueError(
            f"{quote(value)} is not a rate; write calls a second, from 1 to 999999, or `off`"
        )
    return str(int(value))


def _domain(value: str) -> str:
    if len(value) > 160 or not re.fullmatch(_HOST_NAME, value.lower()):
        raise ValueError(f"{quote(value)} is not a domain; write one like `apps.example.com`")
    return value.lower()


def _url(value: str) -> str:
    found = re.fullmatch(rf"https?://{_HOST_NAME}(?::([0-9]{{1,5}}))?/?", value.lower())
    if not found or int(found[1] or 0) >= 2**16:
        raise ValueError(
            f"{quote(value)} is not an address; write one like `https://ml.example.com`"
        )
    return value.lower()


def _image(value: str) -> str:
    if not re.fullmatch(r"\w[\w.:/@-]*", value.replace("{python}", "3"), re.ASCII):
        raise ValueError(f"{quote(value)} is not an image's name; write one like `python:3.12`")
    return value


def _interval(value: str) -> int:
    if (seconds := parse_seconds(value)) > 60:
        raise ValueError(f"{quote(value)} is out of range; use a time from 1s to 1m")
    return seconds


def _size_limit(value: str) -> int:
    size = round(parse_size_gb(value) * (1 << 30))
    # A bare number means GB in a task's file, and here it would as likely mean MB or bytes.
    if value.strip()[-1].isdigit():
        raise ValueError(f"{quote(value)} has no unit; write it like `256MB` or `1GB`")
    if not MIN_LIMIT_BYTES <= size <= MAX_LIMIT_BYTES:
        raise ValueError(f"{quote(value)} is out of range; use a size from 1MB to 1TB")
    return size
