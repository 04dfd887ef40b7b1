"""The limits and default images that an operator may set."""

from dataclasses import dataclass
from datetime import timedelta

from skerry_chassis.settings import setting
from skerry_runs.containers import Images

MIB = 2**20


@dataclass(frozen=True)
class Limits:
    log_bytes: int
    upload_bytes: int
    upload_retention: timedelta

    @classmethod
    def from_environment(cls) -> "Limits":
        return cls(
            log_bytes=setting("SKERRY_LOG_LIMIT_BYTES", _size, str(256 * MIB)),
            upload_bytes=setting("SKERRY_UPLOAD_LIMIT_BYTES", _size, str(256 * MIB)),
            upload_retention=setting("SKERRY_UPLOAD_RETENTION_SECONDS", _time, str(24 * 3600)),
        )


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


def _time(text: str) -> timedelta:
    if int(text) < 1:
        raise ValueError("it must be at least 1")
    return timedelta(seconds=int(text))
