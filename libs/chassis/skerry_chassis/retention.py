"""Removing what has outlived its retention, in batches, so that no statement runs for long."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from typing import NoReturn

from skerry_chassis.outages import keep_running
from skerry_chassis.settings import setting
from skerry_chassis.times import utc_now

LONGEST_PAUSE = timedelta(minutes=10)
BETWEEN_BATCHES_SECONDS = 0.02

# Removes one batch of what is older than a time, and returns whether there was any.
RemoveBatch = Callable[[datetime], Awaitable[bool]]


def retention_setting(name: str, default: timedelta) -> timedelta:
    return setting(name, _parse, str(round(default.total_seconds())))


async def expire(what: str, retention: timedelta, remove_batch: RemoveBatch) -> NoReturn:
    async def sweep() -> NoReturn:
        while True:
            while await remove_batch(utc_now() - retention):
                await asyncio.sleep(BETWEEN_BATCHES_SECONDS)
            await asyncio.sleep(min(LONGEST_PAUSE, retention / 2).total_seconds())

    await keep_running(f"removing old {what}", sweep)


def _parse(text: str) -> timedelta:
    if int(text) < 1:
        raise ValueError("it must be at least 1")
    return timedelta(seconds=int(text))
