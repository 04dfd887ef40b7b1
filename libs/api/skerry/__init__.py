"""Skerry's Python client and generated gRPC stubs."""

from typing import TYPE_CHECKING

from skerry.errors import (
    AlreadyExistsError,
    AuthenticationError,
    FailedPreconditionError,
    InputError,
    InvalidArgumentError,
    NeverRanError,
    NotFoundError,
    PermissionDeniedError,
    PlaintextWarning,
    RateLimitedError,
    SettingsError,
    SkerryError,
    TlsError,
    UnavailableError,
    WaitTimeoutError,
)

__all__ = [
    "AlreadyExistsError",
    "AuthenticationError",
    "Client",
    "FailedPreconditionError",
    "InputError",
    "InvalidArgumentError",
    "NeverRanError",
    "NotFoundError",
    "PermissionDeniedError",
    "PlaintextWarning",
    "RateLimitedError",
    "SettingsError",
    "SkerryError",
    "TlsError",
    "UnavailableError",
    "WaitTimeoutError",
]

if TYPE_CHECKING:
    from skerry.client import Client
else:

    def __getattr__(name: str) -> object:
        # Code that needs only the messages must not pay for importing gRPC.
        if name == "Client":
            from skerry.client import Client

            return Client
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
