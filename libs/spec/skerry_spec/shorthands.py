"""The one-line forms of messages, such as `arm:2..8` for a Cpu.

Each fills an empty message or raises ValueError with cause and remedy. Whether the values make
sense is for validation to say, since typed specs do not come through here.
"""

import string
from collections.abc import Callable, Mapping
from typing import Any, Final

from google.protobuf.duration_pb2 import Duration

from skerry.common.v1.resources_pb2 import CoreRange, Cpu, CpuArch, SizeRange
from skerry_spec.problems import quote
from skerry_spec.scalars import BOOLEANS, parse_enum
from skerry_spec.units import parse_duration, parse_number, parse_size_gb


def _duration(text: str, duration: Duration) -> None:
    word = text.strip().lower()
    if BOOLEANS.get(word) is False or word in ("-1", "-1s"):
        duration.seconds = -1
    elif word not in BOOLEANS:  # `true` asks for the default, which is left unwritten.
        length = parse_duration(text)
        duration.seconds = length.days * 86400 + length.seconds
        duration.nanos = length.microseconds * 1000


def _core_range(text: str, cores: CoreRange) -> None:
    low, high = _ends(text)
    try:
        if low:
            cores.min = parse_number(low)
        if high:
            cores.max = parse_number(high)
    except ValueError as error:
        raise ValueError(f"{error}, or a range such as `2..8`") from None


def _size_range(text: str, sizes: SizeRange) -> None:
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


def _cpu(text: str, cpu: Cpu) -> None:
    tokens = [token.strip() for token in text.split(":")]
    arches = [token for token in tokens if token[:1].isalpha()]
    counts = [token for token in tokens if not token[:1].isalpha()]
    if len(arches) > 1 or len(counts) > 1:
        raise ValueError(
            f"{quote(text)} has more than one count or architecture; "
            "write a range as `2..8`, and an architecture with it as `arm:2..8`"
        )
    if arches:
        try:
            cpu.arch = CpuArch.ValueType(parse_enum(CpuArch.DESCRIPTOR, arches[0]))
        except ValueError:
            raise ValueError(
                f"{quote(arches[0])} is neither a number of cores nor an architecture; "
                "write, for example, `4`, `2..8`, `x86` or `arm:8`"
            ) from None
    if counts:
        _core_range(counts[0], cpu.count)


def _ends(text: str) -> tuple[str, str]:
    """The two ends of `2..8`, `2..`, `..8` or `4`. An open end is empty."""
    low, dots, high = (part.strip() for part in text.partition(".."))
    if not (low or high) or "..." in text or ".." in high:
        raise ValueError(f"{quote(text)} is not a range; write `4`, `2..8`, `2..` or `..8`")
    return low, high if dots else low


SHORTHANDS: Final[Mapping[str, Callable[[str, Any], None]]] = {
    Duration.DESCRIPTOR.full_name: _duration,
    CoreRange.DESCRIPTOR.full_name: _core_range,
    SizeRange.DESCRIPTOR.full_name: _size_range,
    Cpu.DESCRIPTOR.full_name: _cpu,
}

# A message's main field can be written in its place: `cpu: {min: 2}` is `cpu: {count: {min: 2}}`.
MAIN_FIELDS: Final = {Cpu.DESCRIPTOR.full_name: "count"}
