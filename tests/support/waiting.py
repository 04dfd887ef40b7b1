"""Waiting for a condition. The limit only keeps a broken test from hanging."""

import asyncio
import inspect
import time

PATIENCE = 90


def until(condition, what=""):
    """Return the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.02)
    return value


async def eventually(condition, what=""):
    deadline = time.monotonic() + PATIENCE
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        await asyncio.sleep(0.01)
