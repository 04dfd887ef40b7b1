"""Hints that something changed: at once in this process, and by NOTIFY in the other replicas.

A hint may be lost or spurious. Whoever waits for one rereads the database, and also looks again
after a while without one.
"""

import asyncio
import contextlib
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncpg

EVERYTHING = "*"
TOPICS_PER_NOTIFY = 150  # A payload holds 8,000 bytes.
MAX_UNSENT = 10 * TOPICS_PER_NOTIFY
# Hints pile up for this long after a NOTIFY, so that a busy service sends few.
NOTIFY_SPACING = 0.1
SLOW_SCAN = 30.0


class Subscription:
    def __init__(self) -> None:
        self._hinted = asyncio.Event()

    def hint(self) -> None:
        self._hinted.set()

    async def wait(self, seconds: float = SLOW_SCAN) -> None:
        """Return once there has been a hint since the last wait, or when the time is up."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, SLOW_SCAN)):
                await self._hinted.wait()
        self._hinted.clear()


class Signals:
    def __init__(
        self, channel: str, connect: Callable[[], Awaitable["asyncpg.Connection"]]
    ) -> None:
        self._channel = channel
        self._connect = connect
        self._replica = uuid.uuid4().hex
        self._subscriptions: dict[str, set[Subscription]] = {}
        self._unsent: set[str] = set()
        self._has_news = asyncio.Event()

    @contextlib.contextmanager
    def subscribe(self, *topics: str) -> Iterator[Subscription]:
        subscription = Subscription()
        for topic in topics:
            self._subscriptions.setdefault(topic, set()).add(subscription)
        try:
            yield subscription
        finally:
            for topic in topics:
                self._subscriptions[topic].discard(subscription)
                if not self._subscriptions[topic]:
                    del self._subscriptions[topic]

    def publish(self, topics: set[str]) -> None:
        if not topics:
            return
        self._deliver(topics)
        self._unsent |= topics
        if len(self._unsent) > MAX_UNSENT:
            self._unsent = {EVERYTHING}
        self._has_news.set()

    async def relay(self) -> None:
        """Exchange hints with the other replicas until the connection is lost."""
        connection = await self._connect()
        try:
            connection.add_termination_listener(lambda _: self._has_news.set())
            await connection.add_listener(self._channel, self._on_notify)
            self._deliver([EVERYTHING])  # Hints were missed while nobody listened.
            while not connection.is_closed():
                await self._has_news.wait()
                self._has_news.clear()
                await self._notify(connection)
        finally:
            connection.terminate()

    async def _notify(self, connection: "asyncpg.Connection") -> None:
        topics, self._unsent = list(self._unsent), set()
        for start in range(0, len(topics), TOPICS_PER_NOTIFY):
            payload = " ".join([self._replica, *topics[start : start + TOPICS_PER_NOTIFY]])
            await connection.execute("SELECT pg_notify($1, $2)", self._channel, payload)
        await asyncio.sleep(NOTIFY_SPACING)

    def _on_notify(self, _connection: object, _pid: int, _channel: str, payload: object) -> None:
        sender, *topics = str(payload).split(" ")
        if sender != self._replica:
            self._deliver(topics)

    def _deliver(self, topics: Iterable[str]) -> None:
        for topic in self._subscriptions if EVERYTHING in topics else topics:
            for subscription in self._subscriptions.get(topic, ()):
                subscription.hint()
