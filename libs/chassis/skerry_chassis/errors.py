"""Errors that a caller should see, as `google.rpc.Status`."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import grpc
from google.protobuf.any_pb2 import Any
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

# Trailers hold the message twice, and clients refuse more than 8 KiB of them.
MESSAGE_BYTES = 1200
VIOLATION_BYTES = 1600


class Violation(NamedTuple):
    field: str
    description: str


class ApiError(Exception):
    def __init__(
        self,
        code: grpc.StatusCode,
        reason: str,
        message: str,
        violations: Sequence[Violation] = (),
        retry_after: timedelta | None = None,
    ) -> None:
        self.message = _shorten(message, MESSAGE_BYTES)
        super().__init__(self.message)
        self.code = code
        self.reason = reason
        self.violations = violations
        self.retry_after = retry_after

    def trailers(self) -> tuple[tuple[str, bytes]]:
        details = [_pack(error_details_pb2.ErrorInfo(reason=self.reason, domain="skerry"))]
        if self.violations:
            details.append(_pack(self._bad_request()))
        if self.retry_after is not None:
            retry = error_details_pb2.RetryInfo()
            retry.retry_delay.FromTimedelta(self.retry_after)
            details.append(_pack(retry))
        status = status_pb2.Status(code=self.code.value[0], message=self.message, details=details)
        return (("grpc-status-details-bin", status.SerializeToString()),)

    def _bad_request(self) -> Message:
        request = error_details_pb2.BadRequest()
        for field, description in self.violations:
            if request.ByteSize() > VIOLATION_BYTES:
                break
            request.field_violations.add(
                field=_shorten(field, 100), description=_shorten(description, 400)
            )
        return request


def invalid(field: str, description: str) -> ApiError:
    return ApiError(
        grpc.StatusCode.INVALID_ARGUMENT,
        "INVALID_FIELD",
        f"{field}: {description}",
        [Violation(field, description)],
    )


def reused_request_id() -> ApiError:
    return invalid("request_id", "was used for another configuration; use a new one")


def quoted(text: str) -> str:
    """A caller's text, made safe to put in a message."""
    return repr(_shorten(text, 80))


def _shorten(text: str, limit: int) -> str:
    data = text.encode(errors="replace")
    return data.decode() if len(data) <= limit else data[:limit].decode(errors="ignore") + "..."


def _pack(message: Message) -> Any:
    packed = Any()
    packed.Pack(message)
    return packed
