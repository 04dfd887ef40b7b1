"""The limits, addresses and default images that an operator may set."""

from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import urlsplit

from skerry_chassis.retention import retention_setting
from skerry_chassis.settings import setting
from skerry_runs.containers import Images
from skerry_runs.model import Run

MIB = 2**20


@dataclass(frozen=True)
class Limits:
    log_bytes: int
    upload_bytes: int
    upload_retention: timedelta
    log_retention: timedelta
    event_retention: timedelta

    @classmethod
    def from_environment(cls) -> "Limits":
        return cls(
            log_bytes=setting("SKERRY_LOG_LIMIT_BYTES", _size, str(256 * MIB)),
            upload_bytes=setting("SKERRY_UPLOAD_LIMIT_BYTES", _size, str(256 * MIB)),
            upload_retention=retention_setting(
                "SKERRY_UPLOAD_RETENTION_SECONDS", timedelta(days=1)
            ),
            log_retention=retention_setting("SKERRY_LOG_RETENTION_SECONDS", timedelta(days=30)),
            event_retention=retention_setting("SKERRY_EVENT_RETENTION_SECONDS", timedelta(days=90)),
        )


@dataclass(frozen=True)
class Addresses:
    """Where callers reach the port that serves services."""

    url: str
    domain: str

    @classmethod
    def from_environment(cls) -> "Addresses":
        url = setting("SKERRY_SERVICES_URL", str)
        return cls(url.rstrip("/"), setting("SKERRY_SERVICES_DOMAIN", str, ""))

    def by_path(self, run: Run) -> str:
        return f"{self.url}/services/{run.project}/{run.name}/"

    def by_host(self, run: Run) -> str:
        base = urlsplit(self.url)
        host = f"{run.name}.{run.project}.{self.domain}{f':{base.port}' if base.port else ''}"
        return f"{base.scheme}://{host}/" if self.domain else ""

    def of_models(self, run: Run) -> str:
        return f"{self.url}/models/{run.project}/v1"


def images_from_environment() -> Images:
    return Images(
        default=setting("SKERRY_DEFAULT_IMAGE", str, "python:3.12"),
        python=setting("SKERRY_PYTHON_IMAGE", str, "python:{python}"),
        nvcc=setting("SKERRY_NVCC_IMAGE", str, "nvidia/cuda:12.8.1-devel-ubuntu24.04"),
    )


def _size(text: str) -> int:
    if int(text) < MIB:
        raise ValueError(f"it must be at least {MIB}")
    return int(text)
