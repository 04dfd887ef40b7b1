"""Telling a part that is down, which passes, from a fault in what was asked of it."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import NoReturn

import asyncpg
import grpc
import structlog

log = structlog.get_logger()

# Connection trouble, a conflict between transactions, no resources, a server shutting down.
PASSING_SQLSTATE_CLASSES = ("08", "40", "53", "57")
PASSING_GRPC_CODES = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
)


def is_outage(error: BaseException) -> bool:
    if isinstance(error, grpc.aio.AioRpcError):
        return error.code() in PASSING_GRPC_CODES
    if isinstance(error, OSError):
        return True
    if isinstance(error, asyncpg.PostgresError):
        return (error.sqlstate or "")[:2] in PASSING_SQLSTATE_CLASSES
    if isinstance(error, asyncpg.InterfaceError | asyncpg.InternalClientError):
        return not isinstance(error, ValueError)  # A lost connection, unless a value was bad.
    return error.__cause__ is not None and is_outage(error.__cause__)


def report(activity: str, error: Exception) -> None:
    if is_outage(error):
        detail = error.details() if isinstance(error, grpc.aio.AioRpcError) else str(error)
        cause = f"{type(error).__name__}: {detail}".splitlines()[0]
        log.warning("delayed", activity=activity, cause=cause)
    else:
        log.error("failed", activity=activity, exc_info=error)


def backoff(failures: int, first: float = 0.05, longest: float = 2.0) -> float:
    """Seconds to wait after this many earlier failures in a row, with jitter."""
    return min(longest, first * 2.0 ** min(failures, 30)) * random.uniform(0.75, 1.0)


async def keep_running(activity: str, step: Callable[[], Awaitable[object]]) -> NoReturn:
    """Run a long-lived step again whenever it ends or fails."""
    clock = asyncio.get_running_loop().time
    failures = 0
    while True:
        began = clock()
        try:
            await step()
        except Exception as error:
            report(activity, error)
        failures = failures + 1 if clock() - began < 5 else 0
        await asyncio.sleep(backoff(failures))
