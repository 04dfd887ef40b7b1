"""Waiting for a condition. The limit only keeps a broken test from hanging."""

import asyncio
import inspect
import time

PATIENCE = 90


def _pause(began, shortest):
    """Longer as the wait goes on, so that looking takes little from what is waited for."""
    return min(max(shortest, (time.monotonic() - began) / 10), 0.2)


def until(condition, what=""):
    """Return the condition's first true value."""
    began = time.monotonic()
    while not (value := condition()):
        assert time.monotonic() < began + PATIENCE, f"gave up waiting for {what or condition}"
        time.sleep(_pause(began, 0.02))
    return value


async def eventually(condition, what=""):
    began = time.monotonic()
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < began + PATIENCE, f"gave up waiting for {what or condition}"
        await asyncio.sleep(_pause(began, 0.01))
