"""The one validation of a run's spec, whether it came from a file or over gRPC."""

import math
import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, Final, NamedTuple

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.unknown_fields import UnknownFieldSet

from skerry.runs.v1.spec_pb2 import RunSpec, RunType
from skerry_spec.keys import listing
from skerry_spec.problems import Report, key_path, quote
from skerry_spec.scalars import enum_words
from skerry_spec.units import format_duration, format_size

MAX_SPEC_BYTES: Final = 1 << 20
MAX_DURATION: Final = timedelta(days=3650)
# Linux's MAX_ARG_STRLEN and PATH_MAX. Both count a terminating NUL.
_ENV_ENTRY_BYTES: Final = 128 << 10
_PATH_BYTES: Final = 4096

NAME: Final = re.compile(r"[a-z][a-z0-9-]{1,40}")
ENV_NAME: Final = re.compile(r"[A-Za-z_]\w*", re.ASCII)

Violations = Iterator[tuple[str, str]]  # Each is a field's path and a message.


class _Quantity(NamedTuple):
    least: float
    most: float
    format: Callable[[float], str]


_CORES: Final = _Quantity(0.001, 1_000_000, lambda cores: f"{cores:.10g}")
_MEMORY_GB: Final = _Quantity(1 / 1024, 1024 * 1024, format_size)


def validate(spec: RunSpec) -> None:
    """Raise SpecError with all that is wrong. The spec is not changed."""
    report = Report()
    for field, message in violations(spec):
        report.add(field, message)
    report.raise_if_any()


def violations(spec: RunSpec) -> Violations:
    if spec.ByteSize() > MAX_SPEC_BYTES:
        yield "", "the spec is over the limit of 1 MiB; move long scripts and data out of it"
        return
    if not spec.type:
        types = listing(f"type: {word}" for word in enum_words(RunType.DESCRIPTOR))
        yield "type", f"is missing; add {types}"
    yield from _name(spec.name)
    yield from _commands(spec)
    yield from _env(spec)
    yield from _working_dir(spec.working_dir)
    yield from _range("resources.cpu.count", spec.resources.cpu.count, _CORES)
    yield from _range("resources.memory", spec.resources.memory, _MEMORY_GB)
    yield from _duration("max_duration", spec.max_duration)
    if spec.HasField("max_duration") and spec.max_duration == Duration():
        yield (
            "max_duration",
            "0 would stop the job at once; for no limit use `off` (-1s in the API)",
        )
    yield from _duration("stop_duration", spec.stop_duration)
    yield from _contents("", spec)


def _name(name: str) -> Violations:
    if name and not NAME.fullmatch(name):
        remedy = "use 2 to 41 lowercase letters, digits and dashes, starting with a letter"
        similar = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
        if name.isascii() and NAME.fullmatch(similar):
            remedy += f", such as `{similar}`"
        yield "name", f"{quote(name)} is not a valid name; {remedy}"


def _commands(spec: RunSpec) -> Violations:
    if not spec.commands:
        yield "commands", "a task needs a command; add one, such as `commands: [echo hello]`"
    for index, command in enumerate(spec.commands):
        if not command.strip():
            yield f"commands[{index}]", "the command is blank; write one or remove the entry"


def _env(spec: RunSpec) -> Violations:
    for name, value in sorted(spec.env.items()):
        if not ENV_NAME.fullmatch(name):
            remedy = "use ASCII letters, digits and underscores, not starting with a digit"
            yield key_path("env", name), f"is not a valid variable name; {remedy}"
        elif len(f"{name}={value}".encode()) >= _ENV_ENTRY_BYTES:
            remedy = "pass this much data in a file"
            yield key_path("env", name), f"is over Linux's limit of 128 KiB a variable; {remedy}"


def _working_dir(path: str) -> Violations:
    if path and not path.startswith("/"):
        remedy = "write the whole path on the host, starting with `/`"
        yield "working_dir", f"{quote(path)} is not an absolute path; {remedy}"
    elif len(path.encode()) >= _PATH_BYTES:
        yield "working_dir", f"is over Linux's limit of {_PATH_BYTES - 1} bytes; shorten the path"


def _range(path: str, ends: Any, quantity: _Quantity) -> Violations:
    stated: list[float] = [value for _, value in ends.ListFields()]
    least, most, show = quantity
    if not all(map(math.isfinite, stated)):
        yield path, "is not a finite number; leave an end of the range out to make it open"
    elif any(value < least for value in stated):
        yield path, f"must be at least {show(least)}; raise it, or leave it out for no minimum"
    elif any(value > most for value in stated):
        yield path, f"must be at most {show(most)}; lower it, or leave it out for no maximum"
    elif stated != sorted(stated):
        low, high = map(show, stated)
        yield path, f"the minimum, {low}, is above the maximum, {high}; put the smaller first"


def _duration(path: str, duration: Duration) -> Violations:
    if (duration.seconds, duration.nanos) == (-1, 0):
        return
    if duration.seconds < 0 or duration.nanos < 0:
        yield path, "is negative; for no limit use `off` (-1s in the API)"
    elif duration.nanos >= 10**9:
        yield path, "is not a valid duration; keep `nanos` below one second"
    elif (duration.seconds, duration.nanos) > (MAX_DURATION.total_seconds(), 0):
        longest = format_duration(MAX_DURATION)
        yield path, f"must be at most {longest}; for no limit use `off` (-1s in the API)"


def _contents(path: str, message: Any) -> Violations:
    """What no field may hold, wherever it is."""
    if len(UnknownFieldSet(message)):
        yield path, "has a field that this version of Skerry does not know; remove it or upgrade"
    for field, value in message.ListFields():
        field_path = key_path(path, field.name)
        if field.message_type is not None and field.message_type.GetOptions().map_entry:
            entry = field.message_type.fields_by_name["value"]
            for key in sorted(value):
                yield from _value(key_path(field_path, key), entry, value[key])
        elif field.is_repeated:
            for index, item in enumerate(value):
                yield from _value(f"{field_path}[{index}]", field, item)
        else:
            yield from _value(field_path, field, value)


def _value(path: str, field: FieldDescriptor, value: Any) -> Violations:
    if isinstance(value, str):
        if "\0" in value:
            yield path, "contains a NUL character, which no process can be given; remove it"
    elif field.message_type is not None:
        yield from _contents(path, value)
    elif field.enum_type is not None and value not in field.enum_type.values_by_number:
        choices = listing(enum_words(field.enum_type))
        yield path, f"{value} is not a known value; choose from {choices}"
