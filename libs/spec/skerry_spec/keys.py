"""The keys that a message has in a file, and advice on a key that it does not have."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from typing import Final, NamedTuple

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from skerry_spec.dstack import UNSUPPORTED_KEYS

# A field named `min_gb` is the key `min`, and takes a size in any unit.
SIZE_SUFFIX: Final = "_gb"

# Other tools' words, too unlike ours for a match by spelling.
_SYNONYMS: Final = {
    "cmd": "commands",
    "cores": "cpu",
    "cwd": "working_dir",
    "environment": "env",
    "kind": "type",
    "mem": "memory",
    "ram": "memory",
    "run": "commands",
    "script": "commands",
    "timeout": "max_duration",
}


class Advice(NamedTuple):
    message: str
    meant: str | None = None  # The path of the field that the user probably meant.


@cache
def fields_by_key(message: Descriptor) -> Mapping[str, FieldDescriptor]:
    return {field.name.removesuffix(SIZE_SUFFIX): field for field in message.fields}


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is probably a misspelling of."""
    matches = get_close_matches(word[:64].lower(), sorted(choices), n=1, cutoff=0.7)
    return matches[0] if matches else None


def listing(choices: Iterable[str]) -> str:
    return ", ".join(f"`{choice}`" for choice in choices)


def advise(key: str, path: str, message: Descriptor, root: Descriptor) -> Advice:
    """What to do about `key` in the `message` at `path` of a `root` document."""
    known = fields_by_key(message)
    unsupported = UNSUPPORTED_KEYS.get(message.full_name, frozenset())
    if key in unsupported:
        return Advice(f"Skerry does not support dstack's `{key}`; remove it")
    for place, other in _places(root):
        where = f"under `{place}`" if place else "at the top level"
        if key in fields_by_key(other):
            return Advice(f"`{key}` belongs {where}; move it there", _join(place, key))
        if key in UNSUPPORTED_KEYS.get(other.full_name, ()):
            return Advice(f"Skerry does not support dstack's `{key}`, here or {where}; remove it")

    synonym = _SYNONYMS.get(key.lower())
    meant = synonym if synonym in known else closest(key, [*known, *unsupported])
    if meant is None:
        return Advice(f"unknown key; the keys here are {listing(known)}")
    if meant in unsupported:
        return Advice(f"unknown key, and Skerry does not support dstack's `{meant}`; remove it")
    return Advice(f"unknown key; did you mean `{meant}`?", _join(path, meant))


def _places(root: Descriptor) -> Iterator[tuple[str, Descriptor]]:
    """Each message that a document can hold, at its shallowest path."""
    queue, seen = deque([("", root)]), {root.full_name}
    while queue:
        path, message = queue.popleft()
        yield path, message
        for key, field in fields_by_key(message).items():
            child = field.message_type
            if child and child.file.package.startswith("skerry.") and child.full_name not in seen:
                seen.add(child.full_name)
                if not child.GetOptions().map_entry:
                    queue.append((_join(path, key), child))


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key
