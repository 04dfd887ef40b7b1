"""The control plane's time, as a host can tell it without trusting its own wall clock."""

from __future__ import annotations

import functools
import time
from pathlib import Path
from typing import TypedDict


class Anchor(TypedDict):
    """One instant on both clocks."""

    now_us: int
    boottime_us: int
    boot_id: str


def boottime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


@functools.cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def anchor_at(now_us: int) -> Anchor:
    return {"now_us": now_us, "boottime_us": int(boottime() * 1e6), "boot_id": boot_id()}


def now_us(anchor: Anchor) -> int:
    """Meaningful only during the boot in which the anchor was taken."""
    return anchor["now_us"] + int(boottime() * 1e6) - anchor["boottime_us"]
