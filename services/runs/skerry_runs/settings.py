"""The limits that an operator may set."""

from dataclasses import dataclass
from datetime import timedelta

from skerry_chassis.settings import setting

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


def _size(text: str) -> int:
    if int(text) < MIB:
        raise ValueError(f"it must be at least {MIB}")
    return int(text)


def _time(text: str) -> timedelta:
    if int(text) < 1:
        raise ValueError("it must be at least 1")
    return timedelta(seconds=int(text))
