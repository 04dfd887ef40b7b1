"""What replicas share through Redis. No call here fails: without Redis, it finds nothing."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, Final

import structlog
from redis.asyncio import Redis
from redis.asyncio.client import Pipeline
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from skerry_chassis.ids import new_id
from skerry_offers.marks import MARK_SECONDS, MOST_MARKS, Mark, Marks, Target

log = structlog.get_logger()

QUERY_SECONDS: Final = 0.5
TRANSFER_SECONDS: Final = 10.0
REST_SECONDS: Final = 2.0
RESULT_SECONDS: Final = 30
LARGEST_RESULT: Final = 256 * 2**10
SNAPSHOT_SECONDS: Final = 7 * 86400
LOCK_SECONDS: Final = 15

_MARKS: Final = "skerry:marks"
_IF_HELD: Final = "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call({}) end"
_RENEW: Final = _IF_HELD.format("'expire', KEYS[1], ARGV[2]")
_UNLOCK: Final = _IF_HELD.format("'del', KEYS[1]")


class Shared:
    def __init__(self, url: str | None) -> None:
        # One more try covers a connection that a restart has closed.
        self._redis = Redis.from_url(url, retry=Retry(NoBackoff(), 1)) if url else None
        self._rest_until = 0.0
        self._is_down = False

    async def close(self) -> None:
        if self._redis:
            await self._redis.aclose()

    async def marks_and_result(self, key: str) -> tuple[Marks | None, bytes | None]:
        """In one round trip. The marks are None if Redis is down."""
        found = await self._ask(
            lambda pipe: (
                pipe.zrangebyscore(_MARKS, time.time(), "inf"),
                pipe.get(f"skerry:result:{key}"),
            )
        )
        return (dict(map(_unpack_mark, found[0])), found[1]) if found else (None, None)

    async def add_marks(self, marks: Marks) -> None:
        scores = {_pack_mark(target, mark): mark.expiry for target, mark in marks.items()}
        await self._ask(
            lambda pipe: (
                pipe.zadd(_MARKS, scores),
                pipe.zremrangebyscore(_MARKS, 0, time.time()),
                pipe.zremrangebyrank(_MARKS, 0, -MOST_MARKS - 1),
                pipe.expire(_MARKS, MARK_SECONDS),
            )
        )

    async def keep_result(self, key: str, result: bytes) -> None:
        if len(result) <= LARGEST_RESULT:
            await self._ask(lambda pipe: pipe.set(f"skerry:result:{key}", result, RESULT_SECONDS))

    async def snapshot(self, source: str, *parts: str) -> list[bytes] | None:
        """The parts, which are `head` and `packed`, of one version."""
        key = f"skerry:catalog:{source}"
        found = await self._ask(lambda pipe: pipe.hmget(key, parts), TRANSFER_SECONDS)
        return found[0] if found and all(found[0]) else None

    async def publish(self, source: str, head: bytes, packed: bytes) -> None:
        key = f"skerry:catalog:{source}"
        await self._ask(
            lambda pipe: (
                pipe.hset(key, mapping={"head": head, "packed": packed}),
                pipe.expire(key, SNAPSHOT_SECONDS),
            ),
            TRANSFER_SECONDS,
        )

    @contextlib.asynccontextmanager
    async def turn(self, source: str) -> AsyncIterator[bool]:
        """Whether this replica may refresh the source. With Redis down, each may."""
        key, token = f"skerry:refreshing:{source}", new_id()
        taken = await self._ask(lambda pipe: pipe.set(key, token, LOCK_SECONDS, nx=True))
        if not (taken and taken[0]):
            yield taken is None
            return
        renewal = asyncio.create_task(self._renew(key, token))
        try:
            yield True
        finally:
            renewal.cancel()
            await self._ask(lambda pipe: pipe.eval(_UNLOCK, 1, key, token))

    async def _renew(self, key: str, token: str) -> None:
        while True:
            await asyncio.sleep(LOCK_SECONDS / 3)
            await self._ask(lambda pipe: pipe.eval(_RENEW, 1, key, token, LOCK_SECONDS))

    async def _ask(
        self, commands: Callable[[Pipeline], object], seconds: float | None = None
    ) -> list[Any] | None:
        if self._redis is None or time.monotonic() < self._rest_until:
            return None
        seconds = seconds or QUERY_SECONDS
        try:
            async with asyncio.timeout(seconds), self._redis.pipeline(transaction=False) as pipe:
                commands(pipe)
                replies: list[Any] = await pipe.execute()
        except (RedisError, OSError) as error:
            # Only a Redis that hangs is costly to ask again.
            if isinstance(error, TimeoutError):
                self._rest_until = time.monotonic() + REST_SECONDS
            if not self._is_down:
                log.warning("answering without Redis", cause=type(error).__name__)
            self._is_down = True
            return None
        self._is_down = False
        return replies


def _pack_mark(target: Target, mark: Mark) -> str:
    return json.dumps([target, mark.expiry, mark.availability, mark.message, mark.walk, mark.since])


def _unpack_mark(packed: bytes) -> tuple[Target, Mark]:
    target, *mark = json.loads(packed)
    return Target(*target), Mark(*mark)
