"""How long to wait before trying a job again."""

import zlib
from datetime import timedelta
from typing import Final

LONGEST: Final = timedelta(minutes=5)


def backoff(first: timedelta, failures: int, seed: str) -> timedelta:
    """Doubles with each failure. Up to a quarter is taken off, so that jobs do not stay in step."""
    whole = min(max(LONGEST, first), first * 2 ** min(failures - 1, 20))
    return whole * (1 - zlib.crc32(seed.encode()) / 2**34)
