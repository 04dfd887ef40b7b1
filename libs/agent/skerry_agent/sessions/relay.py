"""Carrying bytes both ways between a session and a process or socket. Neither way blocks."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import time
from collections.abc import Iterable

from skerry_agent.sessions import frames
from skerry_agent.sessions.channel import Channel, HungUp
from skerry_agent.sessions.command import terminal_size

READ_BYTES = 128 * 1024
_BUFFER_BYTES = 256 * 1024
# How long input that was sent before a hang-up may wait for its reader.
_DELIVERY_SECONDS = 2.0
_GONE = select.POLLHUP | select.POLLERR


class Peer:
    """What a session talks to."""

    def __init__(self, inlet: int, outlets: dict[int, int]) -> None:
        self.inlet = inlet
        # Descriptors not yet read to their end, with the type of frame that each one fills.
        self.outlets = outlets

    def read(self, outlet: int) -> Iterable[tuple[int, bytes]]:
        try:
            data = os.read(outlet, READ_BYTES)
        except BlockingIOError:
            return []
        except OSError:
            data = b""  # A terminal ends with EIO, and a socket may be reset.
        if not data:
            del self.outlets[outlet]
            return []
        return [(self.outlets[outlet], data)]

    def is_over(self) -> bool:
        """Whether it wants no more input. Asked once its output has ended."""
        return True

    def end_input(self) -> None:
        """No more input follows."""

    def resize(self, columns: int, rows: int) -> None:
        """Only a terminal has a size."""

    def send_signal(self, number: signal.Signals) -> None:
        """Only a process takes signals."""


class Relay:
    def __init__(self, channel: Channel, peer: Peer) -> None:
        self._socket = channel.connection
        self._peer = peer
        self._received = bytearray()
        self._input = bytearray()
        self._output = bytearray()
        self._input_is_ending = False
        self._input_has_ended = False
        self._output_has_ended = False
        self._give_up_at: float | None = None

    def run(self) -> None:
        """Return when the peer is over and all its output is sent, or raise HungUp."""
        for descriptor in (self._peer.inlet, *self._peer.outlets):
            os.set_blocking(descriptor, False)
        self._socket.setblocking(False)
        try:
            while self._output or not self._output_has_ended or not self._peer.is_over():
                self._step()
        finally:
            self._socket.setblocking(True)

    def _step(self) -> None:
        ready = self._wait()
        events = ready.get(self._socket.fileno(), 0)
        if events & (_GONE | select.POLLRDHUP) and self._give_up_at is None:
            self._give_up_at = time.monotonic() + _DELIVERY_SECONDS
        if not self._input and (events & select.POLLIN or self._give_up_at is not None):
            self._receive()
        self._deliver()
        for outlet in list(self._peer.outlets):
            if outlet in ready and outlet in self._peer.outlets:
                for kind, data in self._peer.read(outlet):
                    self._output += frames.encode(kind, data)
        if not self._peer.outlets and not self._output_has_ended:
            self._output_has_ended = True
            self._output += frames.encode(frames.EOF)
        self._flush()

    def _wait(self) -> dict[int, int]:
        wanted: dict[int, int] = {}
        if len(self._output) < _BUFFER_BYTES:
            wanted.update(dict.fromkeys(self._peer.outlets, select.POLLIN))
        if self._input:
            wanted[self._peer.inlet] = wanted.get(self._peer.inlet, 0) | select.POLLOUT
        timeout = None
        if self._give_up_at is None:
            wanted[self._socket.fileno()] = (
                select.POLLRDHUP
                | (0 if self._input else select.POLLIN)
                | (select.POLLOUT if self._output else 0)
            )
        else:
            timeout = (self._give_up_at - time.monotonic()) * 1000
            if timeout <= 0:
                raise HungUp
            timeout = timeout if self._input else 0
        poller = select.poll()
        for descriptor, events in wanted.items():
            poller.register(descriptor, events)
        return dict(poller.poll(timeout))

    def _receive(self) -> None:
        try:
            data = self._socket.recv(_BUFFER_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            raise HungUp
        self._received += data
        while len(self._received) >= frames.HEADER.size:
            kind, length = frames.HEADER.unpack_from(self._received)
            if length > frames.MAX_PAYLOAD:
                raise HungUp
            end = frames.HEADER.size + length
            if len(self._received) < end:
                return
            self._obey(kind, self._received[frames.HEADER.size : end])
            del self._received[:end]

    def _obey(self, kind: int, payload: bytearray) -> None:
        if kind == frames.DATA and not self._input_is_ending:
            self._input += payload
        elif kind == frames.EOF:
            self._input_is_ending = True
        elif kind == frames.RESIZE:
            with contextlib.suppress(ValueError):
                self._peer.resize(*terminal_size(json.loads(payload)))
        elif kind == frames.SIGNAL:
            number = signal.Signals.__members__.get("SIG" + payload.decode(errors="replace"))
            if number is not None:
                self._peer.send_signal(number)

    def _deliver(self) -> None:
        if self._input:
            try:
                del self._input[: os.write(self._peer.inlet, self._input)]
            except BlockingIOError:
                return
            except OSError:
                # Nobody reads any more, but there may be output still to come.
                self._input.clear()
                self._input_is_ending = True
            if self._give_up_at is not None:
                self._give_up_at = time.monotonic() + _DELIVERY_SECONDS
        if self._input_is_ending and not self._input and not self._input_has_ended:
            self._input_has_ended = True
            self._peer.end_input()

    def _flush(self) -> None:
        if self._give_up_at is not None:
            self._output.clear()
        elif self._output:
            # A failure shows in the next poll, as a hang-up.
            with contextlib.suppress(OSError):
                del self._output[: self._socket.send(self._output)]
