"""Seeing to it that a service which was told to stop does."""

import asyncio
import contextvars
import os
import signal
import threading
from collections.abc import Collection
from typing import Any

import structlog

log = structlog.get_logger()

# Longer than a cancelled worker takes to hand its work back.
CANCEL_AGAIN_SECONDS = 5
# Shorter than Compose and Kubernetes wait before they kill it.
STOP_SECONDS = 25
LAST_LINE_SECONDS = 2


def stop_at_signal() -> asyncio.Event:
    """Set at SIGTERM or SIGINT, after which the process has `STOP_SECONDS` left."""
    stop = asyncio.Event()

    def begin() -> None:
        stop.set()
        # A thread, since it may be the event loop or the interpreter's exit that hangs.
        timer = threading.Timer(STOP_SECONDS, contextvars.copy_context().run, [_give_up])
        timer.daemon = True
        timer.start()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, begin)
    return stop


async def cancel_for_good(tasks: Collection[asyncio.Task[Any]]) -> None:
    """A cancellation is lost if an error takes its place, and a loop then tries again."""
    for task in tasks:
        task.cancel()
    while (await asyncio.wait(tasks, timeout=CANCEL_AGAIN_SECONDS))[1]:
        # All of them, since a task group passes a cancellation on to its tasks only once.
        left = asyncio.all_tasks() - {asyncio.current_task()}
        log.warning("delayed", activity="stopping", cause=", ".join(sorted(map(_name, left))[:20]))
        for task in left:
            task.cancel()


def _name(task: asyncio.Task[Any]) -> str:
    return str(getattr(task.get_coro(), "__qualname__", task.get_name()))


def _give_up() -> None:
    cause = f"It had not ended {STOP_SECONDS} s after the signal. Its leases will run out instead."
    # It may be the log that hangs, on a pipe that nobody reads.
    threading.Timer(LAST_LINE_SECONDS, os._exit, [1]).start()
    log.error("failed", activity="stopping", cause=cause)
    os._exit(1)
