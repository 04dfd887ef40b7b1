"""What a failed gRPC call means: whether to try again, and which error to raise."""

import grpc

from skerry import errors, tls
from skerry.home import Credentials
from skerry.settings import is_loopback

_ERRORS: dict[grpc.StatusCode, type[errors.SkerryError]] = {
    grpc.StatusCode.ALREADY_EXISTS: errors.AlreadyExistsError,
    grpc.StatusCode.FAILED_PRECONDITION: errors.FailedPreconditionError,
    grpc.StatusCode.INVALID_ARGUMENT: errors.InvalidArgumentError,
    grpc.StatusCode.NOT_FOUND: errors.NotFoundError,
    grpc.StatusCode.OUT_OF_RANGE: errors.InvalidArgumentError,
    grpc.StatusCode.PERMISSION_DENIED: errors.PermissionDeniedError,
}

# gRPC gives these cases no codes of their own, so its wording is all there is to go by.
_NO_CONNECTION = ("failed to connect", "errors resolving", "dns resolution failed")
_RESET = ("rst_stream", "stream removed")
# For these, the server's own message has the remedy.
_ENDED_TOKEN = ("TOKEN_EXPIRED", "TOKEN_REVOKED")


def never_connected(failure: grpc.RpcError) -> bool:
    """Whether the call found no front door, as opposed to no service behind it."""
    return failure.code() is grpc.StatusCode.UNAVAILABLE and _mentions(failure, _NO_CONNECTION)


def is_transient(failure: grpc.RpcError) -> bool:
    """Whether a restart of some part of the server would explain it."""
    if failure.code() in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN):
        return _mentions(failure, _RESET)
    return failure.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


def asked_delay(failure: grpc.RpcError) -> float | None:
    """How long to wait, if a rate limit refused the call."""
    if failure.code() is not grpc.StatusCode.RESOURCE_EXHAUSTED:
        return None
    return errors.SkerryError("", failure.code(), _status(failure)).retry_after


def to_error(failure: grpc.RpcError, server: Credentials, waited: float = 0) -> errors.SkerryError:
    """Translate a failure. `waited` is how many seconds went into trying again."""
    code, address = failure.code(), server.url
    message = failure.details() or f"The server answered {code.name}."
    kind = _ERRORS.get(code, errors.SkerryError)
    tried = f" for {waited:.0f}s" if waited >= 1 else ""
    if never_connected(failure) and (cause := tls.explain_failure(message, server)):
        kind, message = errors.TlsError, cause
    elif never_connected(failure) and not is_loopback(server.address):
        kind = errors.UnavailableError
        message = (
            f"Skerry at {address} has not been reachable{tried}: {_last_cause(message)}. "
            "Check the address and the network. `skerry servers` shows which server is in use."
        )
    elif never_connected(failure):
        kind = errors.UnavailableError
        state = (
            f"has not been reachable at {address}{tried}" if tried else f"is not up at {address}"
        )
        message = f"Skerry {state}. Start it with `skerry up --detach`, or check SKERRY_ADDRESS."
    elif asked_delay(failure) is not None:
        kind = errors.RateLimitedError
    elif is_transient(failure):
        kind = errors.UnavailableError
        message = (
            f"Skerry at {address} has been unavailable{tried}: {message.removesuffix('.')}. "
            "`skerry status` shows which part is down."
        )
    elif code is grpc.StatusCode.DEADLINE_EXCEEDED:
        kind = errors.UnavailableError
        message = f"Skerry at {address} did not answer in time. Check `skerry status`."
    elif code is grpc.StatusCode.UNIMPLEMENTED and not _status(failure):
        message = f"The server at {address} lacks this call. If it is an older Skerry, upgrade it."
    elif code is grpc.StatusCode.UNAUTHENTICATED:
        kind = errors.AuthenticationError
        if errors.SkerryError(message, code, _status(failure)).reason not in _ENDED_TOKEN:
            message = (
                f"Skerry at {address} refused the token. "
                "Check SKERRY_TOKEN, or give `skerry login` another; "
                "`skerry token print` on the server shows a good one."
            )
    return kind(message, code, _status(failure))


def _last_cause(details: str) -> str:
    if "resolv" in details or "resolution" in details:
        return "its name does not resolve"
    return details.rpartition(": ")[2].removesuffix(".")


def _mentions(failure: grpc.RpcError, phrases: tuple[str, ...]) -> bool:
    details = (failure.details() or "").lower()
    # A status with details is a service's own, and may quote a failure further in.
    return not _status(failure) and any(phrase in details for phrase in phrases)


def _status(failure: grpc.RpcError) -> bytes:
    for entry in failure.trailing_metadata() or ():
        if entry.key == "grpc-status-details-bin" and isinstance(entry.value, bytes):
            return entry.value
    return b""
