"""Event streams. Each remembers only which attempts changed, so a slow reader costs little."""

from __future__ import annotations

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable, Mapping

from skerry_agent import protocol
from skerry_agent.attempt import Attempt


class _Backlog:
    def __init__(self, attempts: Mapping[str, Attempt]) -> None:
        self.attempts = attempts
        # A dict, as a set that keeps its order: no attempt can be passed over for ever.
        self.ids = dict.fromkeys(attempts)
        self.has_news = asyncio.Event()
        self.host: protocol.Host | None = None

    def take(self) -> list[protocol.State]:
        states = []
        for attempt_id in list(itertools.islice(self.ids, protocol.MAX_STATES_PER_LINE)):
            del self.ids[attempt_id]
            if (state := self.attempts[attempt_id].state()) is not None:
                states.append(state)
        if not self.ids:
            self.has_news.clear()
        return states


class EventStreams:
    def __init__(self) -> None:
        self._backlogs: set[_Backlog] = set()

    def note_change(self, attempt_id: str) -> None:
        for backlog in self._backlogs:
            if attempt_id in backlog.attempts:
                backlog.ids[attempt_id] = None
                backlog.has_news.set()
            else:
                backlog.ids.pop(attempt_id, None)

    def note_host(self, facts: protocol.Host) -> None:
        for backlog in self._backlogs:
            backlog.host = facts
            backlog.has_news.set()

    async def stream(
        self, attempts: Mapping[str, Attempt], send: Callable[[bytes], Awaitable[None]]
    ) -> None:
        for attempt in attempts.values():
            if attempt.ending is None:
                attempt.log.measure()
        backlog = _Backlog(attempts)
        backlog.has_news.set()
        self._backlogs.add(backlog)
        try:
            await send(_line(backlog.take(), None))
            while await backlog.has_news.wait():
                states, host, backlog.host = backlog.take(), backlog.host, None
                if states or host:
                    await send(_line(states, host))
        finally:
            self._backlogs.discard(backlog)


def _line(states: list[protocol.State], host: protocol.Host | None) -> bytes:
    events: protocol.Events = {"attempts": states}
    if host:
        events["host"] = host
    return json.dumps(events, separators=(",", ":")).encode() + b"\n"
