"""The keys that a message has in a file."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Final

from google.protobuf.descriptor import Descriptor, FieldDescriptor

# A field named `min_gb` is the key `min`, and takes a size in any unit.
SIZE_SUFFIX: Final = "_gb"
# A field named `max_price_usd` is the key `max_price`, and holds a decimal number as text.
MONEY_SUFFIX: Final = "_usd"
# A top-level key that starts so is ignored, and is there to hold anchors.
HOLDER_PREFIX: Final = "x-"

_SET_BY_THE_CLIENT: Final = {"skerry.runs.v1.FileMapping.upload", "skerry.runs.v1.Repo.upload"}


@cache
def fields_by_key(message: Descriptor) -> Mapping[str, FieldDescriptor]:
    return {key_of(f): f for f in message.fields if f.full_name not in _SET_BY_THE_CLIENT}


@cache
def key_of(field: FieldDescriptor) -> str:
    return str(field.name).removesuffix(SIZE_SUFFIX).removesuffix(MONEY_SUFFIX)


@cache
def is_map(field: FieldDescriptor) -> bool:
    return field.message_type is not None and bool(field.message_type.GetOptions().map_entry)


@cache
def is_sensitive(field: FieldDescriptor) -> bool:
    return bool(field.GetOptions().debug_redact)


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is probably a misspelling of."""
    from difflib import get_close_matches  # Only a mistake needs it.

    matches = get_close_matches(word[:64].lower(), sorted(choices), n=1, cutoff=0.7)
    return matches[0] if matches else None


def listing(choices: Iterable[str]) -> str:
    return ", ".join(f"`{choice}`" for choice in choices)
