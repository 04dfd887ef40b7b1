"""A service's settings, which come from its environment."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from skerry.addresses import Address, parse_address
from skerry_chassis.key_file import KeyFile

T = TypeVar("T")


class StartupError(Exception):
    """The service cannot start. The message says why, and what to do."""


def setting(name: str, parse: Callable[[str], T], default: str | None = None) -> T:
    text = os.environ.get(name) or default
    if text is None:
        raise StartupError(f"{name} is not set. `skerry up` sets it; otherwise set it yourself.")
    try:
        return parse(text)
    except (ValueError, OSError) as error:
        raise StartupError(f"{name} is not usable: {error}") from error


def optional_address(name: str) -> Address | None:
    return setting(name, lambda text: parse_address(text) if text else None, "")


def _read_token(path: str) -> str:
    token = Path(path).read_text().strip()
    if len(token) < 16 or not (token.isascii() and token.isprintable()):
        raise ValueError(f"{path} must hold one line of at least 16 ASCII characters")
    return token


@dataclass(frozen=True)
class Settings:
    listen: str
    database_url: str = field(repr=False)
    service_token: str = field(repr=False)
    encryption_key: KeyFile = field(repr=False)

    @classmethod
    def from_environment(cls) -> "Settings":
        return cls(
            listen=setting("SKERRY_LISTEN", str),
            database_url=setting("SKERRY_DATABASE_URL", str),
            service_token=setting("SKERRY_SERVICE_TOKEN_FILE", _read_token),
            encryption_key=setting("SKERRY_ENCRYPTION_KEY_FILE", KeyFile),
        )
