"""Ranges as people write them: `4`, `2..8`, `2..` and `..8`."""

import string
from collections.abc import Callable
from typing import Any

from skerry.common.v1.resources_pb2 import SizeRange
from skerry_spec.problems import quote
from skerry_spec.units import parse_integer, parse_number, parse_size_gb


def fill_cores(text: str, ends: Any) -> None:
    _fill(text, ends, parse_number)


def fill_counts(text: str, ends: Any) -> None:
    _fill(text, ends, parse_integer)


def fill_sizes(text: str, sizes: SizeRange) -> None:
    low, high = _ends(text)
    if low:
        sizes.min_gb = parse_size_gb(low)
    if high:
        sizes.max_gb = parse_size_gb(high)
    if low[-1:].isdigit() and high:
        # `512..1024MB` shares its unit, but `64..1TB` can only start at 64GB.
        shared = parse_size_gb(low + high.lstrip(string.digits + "."))
        if shared <= sizes.max_gb:
            sizes.min_gb = shared


def _fill(text: str, ends: Any, parse: Callable[[str], float]) -> None:
    low, high = _ends(text)
    try:
        if low:
            ends.min = parse(low)
        if high:
            ends.max = parse(high)
    except ValueError as error:
        raise ValueError(f"{error}, or a range such as `2..8`") from None


def _ends(text: str) -> tuple[str, str]:
    """An open end is empty."""
    low, dots, high = (part.strip() for part in text.partition(".."))
    if not (low or high) or "..." in text or ".." in high:
        raise ValueError(f"{quote(text)} is not a range; write `4`, `2..8`, `2..` or `..8`")
    return low, high if dots else low
