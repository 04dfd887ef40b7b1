"""A JSON Schema of configuration files, for editors, from the protos and their comments.

It judges keys, enum values and shapes. What a one-line form such as `H100:2` may hold is left to
the reader, so that an editor does not mark what Skerry accepts.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Final

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor

from skerry.descriptors import public_api
from skerry_spec.dstack import DSTACK_KEYS, DstackKey
from skerry_spec.keys import HOLDER_PREFIX, fields_by_key, is_map
from skerry_spec.kinds import KEYS_BY_TYPE, blank
from skerry_spec.scalars import BOOLEANS, ENUM_SYNONYMS, enum_words
from skerry_spec.shorthands import MAIN_FIELDS, SHORTHANDS

Schema = dict[str, Any]

# An editor's YAML makes numbers and booleans of what Skerry reads as text.
_SCALAR: Final = ["string", "number", "boolean", "null"]
# And it makes a mapping of a line that contains `: `.
_LINE: Final[Schema] = {"type": [*_SCALAR, "object"], "maxProperties": 1}
_MAPPING: Final[Schema] = {"type": ["object", "null"], "additionalProperties": {"type": _SCALAR}}


def json_schema() -> Schema:
    """Draft 7, which is the newest that every version of yaml-language-server knows."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Skerry configuration",
        "type": ["object", "null"],
        "required": ["type"],
        "properties": {"type": {"description": "What this is.", **_choice(meanings_of_types())}},
        "allOf": [
            {
                "if": {"required": ["type"], "properties": {"type": _spelled([kind])}},
                "then": _document(kind),
            }
            for kind in KEYS_BY_TYPE
        ],
    }


def message_of(kind: str) -> Descriptor:
    """The message for a document's `type`."""
    return blank(kind).DESCRIPTOR


def meanings_of_types() -> dict[str, str]:
    enums = {kind: fields_by_key(message_of(kind))["type"].enum_type for kind in KEYS_BY_TYPE}
    return {kind: meanings(enum)[kind] for kind, enum in enums.items() if enum}


def meanings(enum: EnumDescriptor) -> dict[str, str]:
    """Each value as a file spells it, with its comment."""
    return {
        word: comments()[f"{enum.full_name}.{enum.values_by_number[number].name}"]
        for word, number in enum_words(enum).items()
    }


@cache
def comments() -> Mapping[str, str]:
    """The comment on each message, field, enum and enum value, by its full name."""
    found = {}
    for file in public_api().file:
        # A location's path alternates field numbers of descriptor.proto with indexes.
        names: dict[tuple[int, ...], str] = {}
        parents: list[tuple[int, int, Any, Any]] = [
            *((4, index, each, each.field) for index, each in enumerate(file.message_type)),
            *((5, index, each, each.value) for index, each in enumerate(file.enum_type)),
        ]
        for kind, index, parent, members in parents:
            names[kind, index] = name = f"{file.package}.{parent.name}"
            names |= {(kind, index, 2, n): f"{name}.{each.name}" for n, each in enumerate(members)}
        for location in file.source_code_info.location:
            if (path := tuple(location.path)) in names:
                found[names[path]] = " ".join(location.leading_comments.split())
    return found


def _document(kind: str) -> Schema:
    message = message_of(kind)
    foreign = fields_by_key(message).keys() - KEYS_BY_TYPE[kind]
    keys = {key: value for key, value in _keys(message).items() if key not in foreign}
    return {
        "properties": keys | {"type": True},
        "patternProperties": {f"^{HOLDER_PREFIX}": True},
        "additionalProperties": False,
    }


def _keys(message: Descriptor) -> dict[str, Schema]:
    keys = {key: _field(field) for key, field in fields_by_key(message).items()}
    main = MAIN_FIELDS.get(message.full_name)
    if main and (inner := message.fields_by_name[main].message_type):
        keys |= _keys(inner)
    return keys | {k: _ignored(v) for k, v in DSTACK_KEYS.get(message.full_name, {}).items()}


def _field(field: FieldDescriptor) -> Schema:
    description = comments()[field.full_name]
    if field.name == "env":
        shape: Schema = {"anyOf": [{"type": "array", "items": _LINE}, _MAPPING, {"type": "string"}]}
    elif is_map(field):
        shape = _MAPPING
    elif field.is_repeated:
        item = _LINE if field.name in ("commands", "init") else _value(field)
        shape = {"anyOf": [{"type": "array", "items": item}, item]}
    else:
        shape = _value(field)
    if field.message_type and field.message_type.file.package.startswith("skerry."):
        description += f"\n\n{comments().get(field.message_type.full_name, '')}"
    return {"description": description.strip(), **shape}


def _value(field: FieldDescriptor) -> Schema:
    if message := field.message_type:
        if message.file.package == "google.protobuf":
            return {"type": _SCALAR}
        others = _SCALAR if message.full_name in SHORTHANDS else ["null"]
        if message.name == "Gpu":
            others = [*others, "array"]
        keys = _keys(message)
        return {"type": ["object", *others], "properties": keys, "additionalProperties": False}
    if enum := field.enum_type:
        return _choice(meanings(enum), ENUM_SYNONYMS.get(enum.full_name, {}), {"type": "null"})
    if field.type == FieldDescriptor.TYPE_BOOL:
        return {"anyOf": [{"type": ["boolean", "null"]}, _spelled(BOOLEANS)]}
    if field.type == FieldDescriptor.TYPE_STRING:
        return {"type": _SCALAR}
    if field.type in (FieldDescriptor.TYPE_DOUBLE, FieldDescriptor.TYPE_FLOAT):
        return {"type": ["number", "string", "null"], "minimum": 0}
    return {"type": ["integer", "string", "null"], "minimum": 0, "pattern": r"^\s*[0-9]+\s*$"}


def _choice(words: Mapping[str, str], synonyms: Iterable[str] = (), *others: Schema) -> Schema:
    """An editor offers the `enum`, and accepts other spellings through the pattern."""
    offered = {"enum": list(words), "enumDescriptions": list(words.values())}
    return {"anyOf": [offered, _spelled([*words, *synonyms]), *others]}


def _spelled(words: Iterable[str]) -> Schema:
    """Any of the words in any letter case, for which JSON Schema's patterns have no flag."""
    patterns = [
        "".join(f"[{c}{c.upper()}]" if c.isalpha() else c.replace("-", "[-_]") for c in word)
        for word in words
    ]
    return {"type": "string", "pattern": rf"^\s*({'|'.join(patterns)})\s*$"}


def _ignored(key: DstackKey) -> Schema:
    """A key of dstack's, with the values for which Skerry only warns."""
    notice = {"deprecationMessage": f"Skerry ignores this: {key.remedy}.", "doNotSuggest": True}
    if key.harmless is None:
        return notice
    booleans = sorted({BOOLEANS[word] for word in key.harmless if word in BOOLEANS})
    nothing: Schema = {"enum": [None, "", [], {}, *booleans]}
    return {**notice, "anyOf": [nothing, _spelled(sorted(key.harmless))]}
