"""Hints that something changed: at once in this process, and by NOTIFY in the other replicas.

A hint may be lost or spurious. Whoever waits for one rereads the database, and also looks again
after a while without one.
"""

import asyncio
import contextlib
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    import asyncpg

EVERYTHING = "*"
TOPICS_PER_NOTIFY = 150  # A payload holds 8,000 bytes.
MAX_UNSENT = 10 * TOPICS_PER_NOTIFY
# Hints pile up for this long after a NOTIFY, so that a busy service sends few.
NOTIFY_SPACING = 0.1
SLOW_SCAN = 30.0
# Replicas tell each other this often that they live, and miss one after two and a half times that.
PULSE = "."
PULSE_SECONDS = 1.5
SILENT_SECONDS = 2.5 * PULSE_SECONDS
FAREWELL_SECONDS = 2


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
        self._last_heard: dict[str, float] = {}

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

    async def watch_replicas(self) -> NoReturn:
        """One that dies takes its unsent hints with it, so then everybody looks again."""
        while True:
            self.publish({PULSE})
            await asyncio.sleep(PULSE_SECONDS)
            overdue = time.monotonic() - SILENT_SECONDS
            for replica in [key for key, heard in self._last_heard.items() if heard < overdue]:
                del self._last_heard[replica]
                self._deliver([EVERYTHING])

    async def bid_farewell(self) -> None:
        """Have the other replicas pick up, at once, what this one has handed back."""
        with contextlib.suppress(Exception):  # They will miss its pulse instead.
            async with asyncio.timeout(FAREWELL_SECONDS):
                connection = await self._connect()
                try:
                    await self._send(connection, [EVERYTHING])
                finally:
                    connection.terminate()

    async def _notify(self, connection: "asyncpg.Connection") -> None:
        topics, self._unsent = list(self._unsent), set()
        for start in range(0, len(topics), TOPICS_PER_NOTIFY):
            await self._send(connection, topics[start : start + TOPICS_PER_NOTIFY])
        await asyncio.sleep(NOTIFY_SPACING)

    async def _send(self, connection: "asyncpg.Connection", topics: list[str]) -> None:
        payload = " ".join([self._replica, *topics])
        await connection.execute("SELECT pg_notify($1, $2)", self._channel, payload)

    def _on_notify(self, _connection: object, _pid: int, _channel: str, payload: object) -> None:
        sender, *topics = str(payload).split(" ")
        if sender != self._replica:
            if PULSE in topics or sender in self._last_heard:
                self._last_heard[sender] = time.monotonic()
            self._deliver(topics)

    def _deliver(self, topics: Iterable[str]) -> None:
        for topic in self._subscriptions if EVERYTHING in topics else topics:
            for subscription in self._subscriptions.get(topic, ()):
                subscription.hint()
