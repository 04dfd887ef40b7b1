"""Checks that several subjects share. Each takes a field's path and its value."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any, Final, NamedTuple

from google.protobuf.duration_pb2 import Duration

from skerry_spec.keys import fields_by_key, key_of
from skerry_spec.problems import key_path, quote
from skerry_spec.units import format_duration

MAX_DURATION: Final = timedelta(days=3650)
# Of a task's nodes, a service's replicas and a fleet's hosts.
MAX_COUNT: Final = 1000
_PATH_BYTES: Final = 4096  # Linux's PATH_MAX, which counts a terminating NUL.

NAME: Final = re.compile(r"[a-z][a-z0-9-]{1,40}")
_NO_LIMIT: Final = "for no limit use `off` (-1s in the API)"

Violations = Iterator[tuple[str, str]]  # Each is a field's path and a message.
Check = Callable[[str, Any], Violations]


class Quantity(NamedTuple):
    least: float
    most: float
    format: Callable[[float], str] = lambda number: f"{number:.10g}"

    def number(self, path: str, value: float) -> Violations:
        if not self.least <= value <= self.most:
            bounds = f"from {self.format(self.least)} to {self.format(self.most)}"
            shown = self.format(value) if math.isfinite(value) else value
            yield path, f"{shown} is out of range; write a value {bounds}"

    def range(self, path: str, ends: Any) -> Violations:
        stated: list[float] = [
            value for field, value in ends.ListFields() if field.name != "target"
        ]
        least, most, show = self
        if not all(map(math.isfinite, stated)):
            yield path, "is not a finite number; leave an end of the range out to make it open"
        elif any(value < least for value in stated):
            yield path, f"must be at least {show(least)}; raise it, or leave it out for no minimum"
        elif any(value > most for value in stated):
            yield path, f"must be at most {show(most)}; lower it"
        elif stated != sorted(stated):
            low, high = map(show, stated)
            yield path, f"the minimum, {low}, is above the maximum, {high}; put the smaller first"


port: Final[Check] = Quantity(1, 65535).number


def fields(path: str, message: Any, checks: Mapping[str, Check]) -> Violations:
    """Check each field that is set, by its key. The cost follows what the spec holds."""
    for field, value in message.ListFields():
        if check := checks.get(key := key_of(field)):
            yield from check(key_path(path, key), value)


def required(path: str, message: Any, /, **examples: str) -> Violations:
    """Each keyword is a key that must be set, with a value to suggest."""
    stated = {field for field, _ in message.ListFields()}
    for key, example in examples.items():
        if fields_by_key(message.DESCRIPTOR)[key] not in stated:
            yield key_path(path, key), f"is missing; add it, such as `{key}: {example}`"


def each(check: Check, most: int | None = None) -> Check:
    def check_items(path: str, items: Any) -> Violations:
        if most is not None and len(items) > most:
            yield path, f"has {len(items)} entries; keep at most {most}"
            return
        for index, item in enumerate(items):
            yield from check(f"{path}[{index}]", item)

    return check_items


def matching(pattern: str, what: str, remedy: str) -> Check:
    def check(path: str, text: str) -> Violations:
        if not re.fullmatch(pattern, text, re.ASCII):
            yield path, f"{quote(text)} is not {what}; {remedy}"

    return check


def duration(least: float = 0, *, off: bool = False) -> Check:
    """`least` is in seconds. `off` allows -1s, for no limit."""
    remedy = _NO_LIMIT if off else "write one such as `30s` or `5m`"

    def check(path: str, length: Duration) -> Violations:
        if (length.seconds, length.nanos) == (-1, 0):
            if not off:
                yield path, f"cannot be `off`; {remedy}"
        elif length.seconds < 0 or length.nanos < 0:
            yield path, f"is negative; {remedy}"
        elif length.nanos >= 10**9:
            yield path, "is not a valid duration; keep `nanos` below one second"
        elif (length.seconds, length.nanos) > (MAX_DURATION.total_seconds(), 0):
            yield path, f"must be at most {format_duration(MAX_DURATION)}; {remedy}"
        elif length.seconds + length.nanos / 1e9 < least:
            yield path, f"must be at least {format_duration(timedelta(seconds=least))}; raise it"

    return check


def time_limit(path: str, length: Duration) -> Violations:
    if length == Duration():
        yield path, f"0 would end it at once; {_NO_LIMIT}"
    yield from duration(off=True)(path, length)


def name(path: str, text: str) -> Violations:
    if not NAME.fullmatch(text):
        remedy = "use 2 to 41 lowercase letters, digits and dashes, starting with a letter"
        similar = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
        if text.isascii() and NAME.fullmatch(similar):
            remedy += f", such as `{similar}`"
        yield path, f"{quote(text)} is not a valid name; {remedy}"


def command(path: str, text: str) -> Violations:
    if not text.strip():
        yield path, "the command is blank; write one or remove the entry"


def any_path(path: str, text: str) -> Violations:
    if len(text.encode()) >= _PATH_BYTES:
        yield path, f"is over Linux's limit of {_PATH_BYTES - 1} bytes; shorten the path"


def absolute_path(path: str, text: str) -> Violations:
    if not text.startswith("/"):
        remedy = "write the whole path, starting with `/`"
        yield path, f"{quote(text)} is not an absolute path; {remedy}"
    yield from any_path(path, text)


def money(path: str, text: str) -> Violations:
    # Costs are kept in nano-dollars.
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", text):
        remedy = "write one such as `2.50`, with at most 9 digits on each side of the point"
        yield path, f"{quote(text)} is not an amount in USD; {remedy}"


def money_limit(path: str, text: str) -> Violations:
    if re.fullmatch(r"0+(\.0+)?", text):
        yield path, "must be above 0; for no limit, leave it out"
    else:
        yield from money(path, text)


url_path: Final = matching(
    r"/[A-Za-z0-9._~!$&'()*+,;=:@%/-]{0,2047}", "a URL's path", "write one such as `/v1`"
)
hostname: Final = matching(
    r"[\w:][\w.:%-]{0,252}", "a host name", "write a name or an IP address, such as `10.0.0.5`"
)
