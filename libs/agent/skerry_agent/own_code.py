"""Runners outlive upgrades, and what they import late must be of the bundle they came from."""

from __future__ import annotations

import os
from pathlib import Path

import skerry_agent

# What a child has to keep open in order to import.
descriptors: list[int] = []


def pin(bundle: Path) -> None:
    descriptors.append(os.open(bundle, os.O_RDONLY))
    skerry_agent.__path__[:] = [f"/proc/self/fd/{descriptors[-1]}/{skerry_agent.__name__}"]
