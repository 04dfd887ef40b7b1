"""What no field may hold, wherever it is."""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.unknown_fields import UnknownFieldSet

from skerry_spec.keys import is_map, key_of, listing
from skerry_spec.problems import key_path
from skerry_spec.scalars import enum_words
from skerry_spec.validation.rules import Violations


def content_violations(path: str, message: Any) -> Violations:
    if len(UnknownFieldSet(message)):
        yield path, "has a field that this version of Skerry does not know; remove it or upgrade"
    for field, value in message.ListFields():
        field_path = key_path(path, key_of(field))
        if is_map(field):
            for key in sorted(key for key, text in value.items() if "\0" in text):
                yield from _value(key_path(field_path, key), field, value[key])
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
        yield from content_violations(path, value)
    elif field.enum_type is not None and value not in enum_words(field.enum_type).values():
        choices = listing(enum_words(field.enum_type))
        yield path, f"{value} is not a known value; choose from {choices}"
