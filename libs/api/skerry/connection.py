"""The channel to the front door, and calls over it that outlast restarts."""

import contextlib
import math
import random
import threading
import time
import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TypeVar

import grpc

from skerry.errors import PlaintextWarning, SettingsError, SkerryError
from skerry.home import Credentials
from skerry.servers import LOCAL
from skerry.settings import Settings, is_loopback, plaintext_risk
from skerry.statuses import asked_delay, is_transient, never_connected, to_error
from skerry.tls import open_channel

Request = TypeVar("Request")
Reply = TypeVar("Reply")

CALL_DEADLINE = 30.0
CALL_PATIENCE = 20.0
STREAM_PATIENCE = 300.0

_CONNECT_TIMEOUT = 5
_FIRST_DELAY = 0.05
_LONGEST_DELAY = 1.0
_NOTICE_AFTER = 2.0
_MIB = 1024 * 1024

_OPTIONS = [
    ("grpc.max_receive_message_length", 64 * _MIB),
    # A fixed window. Left to probe, gRPC widens it and buffers that much for a stalled reader.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 * _MIB),
    # Despite its name, this one bounds how long a connection may take to open.
    ("grpc.min_reconnect_backoff_ms", _CONNECT_TIMEOUT * 1000),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A new channel must dial at once, and not inherit another's backoff.
    ("grpc.use_local_subchannel_pool", 1),
    # Pings reveal a dead peer under a stream that has nothing to say.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
]


@dataclass
class _Outage:
    """One call's unbroken series of failures."""

    patience: float
    since: float | None = None
    delay: float = _FIRST_DELAY
    announced: bool = False

    def end(self) -> None:
        self.since, self.delay, self.announced = None, _FIRST_DELAY, False


class Connection:
    """Safe to share between threads."""

    def __init__(
        self,
        settings: Settings,
        on_outage: Callable[[str], None] | None,
        on_plaintext: Callable[[str], None] | None = None,
    ) -> None:
        self.credentials = settings.credentials()
        self._settings = settings
        self._on_outage = on_outage
        self._on_plaintext = on_plaintext or _warn_of_plaintext
        self._warned_of: str | None = None
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._closed = threading.Event()
        # A server that has never answered is not up. One that has is probably restarting.
        self._has_answered = False

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            channel, self._channel = self._channel, None
        if channel is not None:
            channel.close()

    def call(
        self,
        method: "Callable[[grpc.Channel], grpc.UnaryUnaryMultiCallable[Request, Reply]]",
        request: Request,
        patience: float | None = None,
        *,
        seconds: float | None = None,
    ) -> Reply:
        """Make a call that is safe to repeat, for up to `patience` seconds of failures.

        `seconds` is how long one try may take, for a call that is known to be slow.
        """
        outage = _Outage(CALL_PATIENCE if patience is None else patience)
        # A caller in a hurry is not kept long by a server that hangs.
        timeout = seconds or min(CALL_DEADLINE, outage.patience + 2 * _CONNECT_TIMEOUT)
        while True:
            channel, used = self._open()
            try:
                reply = method(channel)(request, timeout=timeout, metadata=_metadata(used))
            except grpc.RpcError as failure:
                self._recover(failure, used, outage)
            else:
                self._has_answered = True
                return reply

    def stream(
        self,
        method: "Callable[[grpc.Channel], grpc.UnaryStreamMultiCallable[Request, Reply]]",
        request: Request,
        deadline: float = math.inf,
    ) -> Generator[Reply, None, None]:
        """Yield a stream's replies until it ends, or until `deadline` on the monotonic clock.

        A broken stream is opened again with `request`, which the caller keeps up to date.
        """
        outage = _Outage(STREAM_PATIENCE)
        while True:
            channel, used = self._open()
            opened = time.monotonic()
            timeout = None if deadline == math.inf else max(0, deadline - opened)
            replies = method(channel)(request, timeout=timeout, metadata=_metadata(used))
            try:
                for reply in replies:
                    outage.end()
                    yield reply
                return
            except grpc.RpcError as failure:
                if time.monotonic() - opened > 2 * _CONNECT_TIMEOUT:
                    outage.end()  # It was connected all that time, and only quiet.
                self._recover(failure, used, outage, deadline)
            finally:
                replies.cancel()

    def patience_of_streams(self) -> float:
        """How long a call that prepares a stream should keep trying."""
        return STREAM_PATIENCE if self._has_answered else CALL_PATIENCE

    def _open(self) -> tuple[grpc.Channel, Credentials]:
        with self._lock:
            if self._closed.is_set():
                raise SkerryError("The client is closed.")
            if self._channel is None:
                server = self.credentials
                is_own = self._settings.server == LOCAL and not self._settings.url
                is_near = is_own or is_loopback(server.address)
                if not is_own and (risk := plaintext_risk(server)) and risk != self._warned_of:
                    self._on_plaintext(risk)
                    self._warned_of = risk
                proxy = ("grpc.enable_http_proxy", int(not is_near))
                self._channel = open_channel(server, [*_OPTIONS, proxy])
            return self._channel, self.credentials

    def _recover(
        self, failure: grpc.RpcError, used: Credentials, outage: _Outage, deadline: float = math.inf
    ) -> None:
        """Return when it is time to try again, or raise what the failure means."""
        now = time.monotonic()
        if outage.since is None:
            outage.since = now
        waited = now - outage.since
        if (asked := asked_delay(failure)) is not None:
            self._has_answered = True
            if waited + asked > outage.patience or now >= deadline:
                raise to_error(failure, used, waited) from None
            # Never sooner than asked, and not all of a token's callers at the same moment.
            self._pause(outage, asked + outage.delay * random.random(), deadline - now)
            return
        unreachable = never_connected(failure)
        if is_transient(failure) or failure.code() is grpc.StatusCode.UNAUTHENTICATED:
            self._refresh(redial=unreachable)
            if self.credentials != used:
                return
        hopeless = not is_transient(failure) or (unreachable and not self._has_answered)
        if hopeless or waited >= outage.patience or now >= deadline:
            raise to_error(failure, used, waited) from None
        self._has_answered = True
        if self._on_outage and waited >= _NOTICE_AFTER and not outage.announced:
            outage.announced = True
            self._on_outage(f"Skerry at {used.url} is not answering; trying again.")
        self._pause(outage, outage.delay * random.uniform(0.5, 1), deadline - now)

    def _pause(self, outage: _Outage, seconds: float, at_most: float) -> None:
        self._closed.wait(min(seconds, at_most))
        outage.delay = min(2 * outage.delay, _LONGEST_DELAY)

    def _refresh(self, redial: bool) -> None:
        """Read the home again, as a restarted server may listen on another port."""
        with self._lock:
            before = self.credentials
            with contextlib.suppress(SettingsError):
                self.credentials = self._settings.credentials()
            if redial or self.credentials != before:
                # Other threads may be using it. gRPC closes it once they have let go.
                self._channel = None


def _warn_of_plaintext(message: str) -> None:
    warnings.warn(message, PlaintextWarning, stacklevel=1)


def _metadata(credentials: Credentials) -> tuple[tuple[str, str], ...]:
    return (("authorization", f"Bearer {credentials.token}"),)
