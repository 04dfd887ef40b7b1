"""Numbers, sizes and durations as people write them."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Final

from skerry_spec.problems import quote

# Bounded digits keep every value finite. `float` alone would also take `nan` and `1_0`.
_NUMBER: Final = r"[0-9]{1,18}(?:\.[0-9]{1,30})?|\.[0-9]{1,30}"
_AMOUNT: Final = re.compile(rf"\s*({_NUMBER})\s*([a-z]*)")

_GB_PER_UNIT: Final = {
    "": 1.0,
    **{
        prefix + suffix: 1024.0**power
        for prefix, power in (("k", -2), ("m", -1), ("g", 0), ("t", 1))
        for suffix in ("", "b", "i", "ib")
    },
}
_SECONDS_PER_UNIT: Final = {
    name: seconds
    for names, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 604800),
    )
    for name in names.split()
}


def parse_number(text: str) -> float:
    """A decimal number that is not negative."""
    amount = _AMOUNT.fullmatch(text.strip())
    if not amount or amount[2]:
        raise _not_a("number", text, "write one such as `4` or `0.5`")
    return float(amount[1])


def parse_integer(text: str) -> int:
    """A whole number that is not negative."""
    # Nine digits fit every integer type, and no count in a spec needs more.
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()):
        raise _not_a("whole number", text, "write one of up to 9 digits, such as `4`")
    return int(text.strip())


def parse_money(text: str) -> str:
    """An amount in USD as a decimal string, with the digits that were typed."""
    amount = text.strip().removeprefix("$")
    if not re.fullmatch(_NUMBER, amount):
        raise _not_a("sum of money", text, "write the USD as a number, such as `2.50`")
    return f"0{amount}" if amount.startswith(".") else amount


def parse_size_gb(text: str) -> float:
    """A size in GB, which is also the unit of a bare number. Every unit is 1024 of the last."""
    amount = _AMOUNT.fullmatch(text.strip().lower())
    if not amount or amount[2] not in _GB_PER_UNIT:
        raise _not_a("size", text, "write a number and MB, GB or TB, such as `512MB` or `1.5GB`")
    return float(amount[1]) * _GB_PER_UNIT[amount[2]]


def parse_duration(text: str) -> timedelta:
    """Seconds, or amounts with units, largest first: `90`, `1.5h`, `1h30m`."""
    seconds = _seconds(text.strip().lower())
    if seconds is None:
        remedy = "write seconds, or use the units ms, s, m, h, d and w, such as `90s` or `1h30m`"
        raise _not_a("duration", text, remedy)
    try:
        return timedelta(seconds=seconds)
    except OverflowError:
        raise ValueError(f"{quote(text)} is too long a time; write a shorter one") from None


def format_number(number: float) -> str:
    """`4`, `0.5`: exact, and with no exponent."""
    return f"{Decimal(repr(number)):f}".removesuffix(".0")


def format_size(gb: float) -> str:
    """`128MB`, `1.5GB`, `2TB`."""
    if abs(mb := round(gb * 1024, 1)) < 1024:
        return f"{_trimmed(mb, 1)}MB"
    if abs(round(gb, 2)) < 1024:
        return f"{_trimmed(gb, 2)}GB"
    return f"{_trimmed(gb / 1024, 2)}TB"


def format_duration(duration: timedelta) -> str:
    """`1h30m`, `2.5s`, `500ms`, to the millisecond."""
    rest = round(duration / timedelta(milliseconds=1))
    text, rest = ("-" if rest < 0 else ""), abs(rest)
    if rest < 1000:
        return f"{text}{rest}ms" if rest else "0s"
    for unit, milliseconds in (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000)):
        count, rest = divmod(rest, milliseconds)
        if count:
            text += f"{count}{unit}"
    return f"{text}{_trimmed(rest / 1000, 3)}s" if rest else text


def _seconds(text: str) -> float | None:
    total, position, previous_unit = 0.0, 0, float("inf")
    while amount := _AMOUNT.match(text, position):
        is_bare = amount[0] == text and not amount[2]
        unit = 1 if is_bare else _SECONDS_PER_UNIT.get(amount[2])
        if unit is None or unit >= previous_unit:
            return None
        total, position, previous_unit = total + float(amount[1]) * unit, amount.end(), unit
    return total if text and position == len(text) else None


def _not_a(kind: str, text: str, remedy: str) -> ValueError:
    if re.match(r"\s*-[0-9.]", text):
        return ValueError(f"{quote(text)} is negative; {remedy}")
    if re.search(r"[0-9],[0-9]", text):
        remedy = "write decimals with a point, and thousands with no separator"
    return ValueError(f"{quote(text)} is not a {kind}; {remedy}")


def _trimmed(number: float, decimals: int) -> str:
    return f"{number:.{decimals}f}".rstrip("0").removesuffix(".")
