"""What the client raises. `str(error)` is a message for people."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeVar

if TYPE_CHECKING:
    import grpc
    from google.protobuf.message import Message

    from skerry.runs.v1.runs_pb2 import Run

Detail = TypeVar("Detail", bound="Message")


class FieldViolation(NamedTuple):
    field: str
    description: str


class SkerryError(Exception):
    """The base of all the client's errors. `code` is None if no gRPC status lies behind it."""

    def __init__(
        self, message: str, code: grpc.StatusCode | None = None, status: bytes = b""
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self._status = status

    @property
    def reason(self) -> str:
        """The stable name that the server gives the cause. Empty if it gave none."""
        from google.rpc.error_details_pb2 import ErrorInfo

        return next((info.reason for info in self._details(ErrorInfo)), "")

    @property
    def retry_after(self) -> float | None:
        """The seconds that the server asks the caller to wait, if it does."""
        from google.rpc.error_details_pb2 import RetryInfo

        delays = (info.retry_delay.ToNanoseconds() / 1e9 for info in self._details(RetryInfo))
        return next(delays, None)

    @property
    def violations(self) -> list[FieldViolation]:
        """Each field of the request that the server found wrong."""
        from google.rpc.error_details_pb2 import BadRequest

        return [
            FieldViolation(violation.field, violation.description)
            for detail in self._details(BadRequest)
            for violation in detail.field_violations
        ]

    def _details(self, kind: type[Detail]) -> Iterator[Detail]:
        from google.rpc.status_pb2 import Status

        for packed in Status.FromString(self._status).details:
            if packed.Unpack(detail := kind()):
                yield detail


class SettingsError(SkerryError):
    """The address, token or project is missing, unreadable or malformed."""


class InputError(SkerryError):
    """A local file or repo cannot be sent. `field` is its place in the spec, such as `files[0]`."""

    def __init__(self, message: str, field: str) -> None:
        super().__init__(message)
        self.field = field


class UnavailableError(SkerryError):
    """The server is not up, or did not answer in time."""


class RateLimitedError(UnavailableError):
    """The token stayed over its rate limit for as long as the client kept trying."""


class TlsError(SkerryError):
    """The server's certificate is not acceptable, or only one side speaks TLS."""


class PlaintextWarning(UserWarning):
    """A token is about to cross the network unencrypted."""


class AuthenticationError(SkerryError):
    """The server does not accept the token."""


class PermissionDeniedError(SkerryError):
    """The token's user may not do this."""


class InvalidArgumentError(SkerryError):
    """The request is wrong, such as a bad spec."""


class NotFoundError(SkerryError):
    """There is no such run, job, attempt, fleet or project."""


class AlreadyExistsError(SkerryError):
    """The name is taken."""


class FailedPreconditionError(SkerryError):
    """The request is sound but cannot be met, such as a run that no fleet could hold."""


class WaitTimeoutError(SkerryError):
    """A wait ran out of time. `run` is the run as it was last seen."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run


class NeverRanError(SkerryError):
    """A run that was expected to start has finished without running. `run` says why."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run
