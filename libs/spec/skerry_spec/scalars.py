"""What a scalar's text means, by the type of the field that it is for."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Final

from google.protobuf.descriptor import EnumDescriptor, FieldDescriptor

from skerry_spec.dstack import REFUSED_VALUES
from skerry_spec.keys import MONEY_SUFFIX, SIZE_SUFFIX, closest, listing
from skerry_spec.problems import quote
from skerry_spec.units import parse_integer, parse_money, parse_number, parse_size_gb

BOOLEANS: Final = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

ENUM_SYNONYMS: Final = {
    "skerry.common.v1.CpuArch": {"x86-64": "x86", "amd64": "x86", "arm64": "arm", "aarch64": "arm"},
    "skerry.common.v1.GpuVendor": {"tpu": "google", "tt": "tenstorrent"},
}


def parse_scalar(field: FieldDescriptor, text: str) -> str | float | bool:
    """The value for a field that is no message. Raises ValueError with cause and remedy."""
    if field.type == FieldDescriptor.TYPE_STRING:
        return parse_money(text) if field.name.endswith(MONEY_SUFFIX) else text
    if field.enum_type is not None:
        return parse_enum(field.enum_type, text)
    if field.type == FieldDescriptor.TYPE_BOOL:
        return _parse_bool(text)
    if field.type in (FieldDescriptor.TYPE_DOUBLE, FieldDescriptor.TYPE_FLOAT):
        return parse_size_gb(text) if field.name.endswith(SIZE_SUFFIX) else parse_number(text)
    return parse_integer(text)


def parse_enum(enum: EnumDescriptor, text: str) -> int:
    words, word = enum_words(enum), enum_word(text)
    if number := find_enum(enum, text):
        return number
    if refusal := REFUSED_VALUES.get(enum.full_name, {}).get(word):
        raise ValueError(refusal)
    meant = closest(word, words)
    remedy = f"did you mean `{meant}`?" if meant else f"choose from {listing(words)}"
    raise ValueError(f"{quote(text)} is not a known value; {remedy}")


def find_enum(enum: EnumDescriptor, text: str) -> int | None:
    word = enum_word(text)
    return enum_words(enum).get(ENUM_SYNONYMS.get(enum.full_name, {}).get(word, word))


def word_of(enum: Any, number: int) -> str:
    """How a file spells a value of a generated enum. Empty if it is unspecified or unknown."""
    return next((word for word, n in enum_words(enum.DESCRIPTOR).items() if n == number), "")


def enum_word(text: str) -> str:
    return text.strip().lower().replace("_", "-")


@cache
def enum_words(enum: EnumDescriptor) -> Mapping[str, int]:
    """The values as a file spells them: `task` for RUN_TYPE_TASK."""
    prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return {enum_word(v.name.removeprefix(prefix)): v.number for v in enum.values if v.number}


def _parse_bool(text: str) -> bool:
    value = BOOLEANS.get(text.strip().lower())
    if value is None:
        raise ValueError(f"{quote(text)} is neither true nor false; write `true` or `false`")
    return value
