"""What to do about a key that a message does not have."""

from collections.abc import Collection, Iterator
from typing import Final, NamedTuple

from google.protobuf.descriptor import Descriptor

from skerry_spec.dstack import DSTACK_KEYS
from skerry_spec.keys import closest, fields_by_key, is_map, listing
from skerry_spec.kinds import KEYS_BY_TYPE, wrong_type

_MAX_LISTED: Final = 12

# Other tools' words, too unlike ours for a match by spelling.
_SYNONYMS: Final = {
    "accelerators": "gpu",
    "cmd": "commands",
    "cores": "cpu",
    "cwd": "working_dir",
    "environment": "env",
    "host": "hostname",
    "kind": "type",
    "mem": "memory",
    "mounts": "volumes",
    "num_nodes": "nodes",
    "path": "url",
    "ram": "memory",
    "run": "commands",
    "script": "commands",
    "spot": "spot_policy",
    "timeout": "max_duration",
}


class Advice(NamedTuple):
    message: str
    meant: str | None = None  # The path of the field that the user probably meant.


def advise(key: str, path: str, message: Descriptor, root: Descriptor, kind: str | None) -> Advice:
    """For `key` in the `message` at `path` of a `root` document whose `type` is `kind`."""
    top = [k for k in fields_by_key(root) if kind is None or k in KEYS_BY_TYPE[kind]]
    known = list(fields_by_key(message)) if path else top
    word = key.lower().replace("-", "_")
    if kind and not path and any(key in keys for keys in KEYS_BY_TYPE.values()):
        return _elsewhere(key, root, top) or Advice(wrong_type(key, kind))
    spellings = (word, f"{word}s", word.removesuffix("s"), _SYNONYMS.get(word))
    meant = next((spelling for spelling in spellings if spelling in known), None)
    if meant is None and (advice := _elsewhere(word, root, top)):
        return advice
    dstacks = DSTACK_KEYS.get(message.full_name, {})
    meant = meant or closest(key, [*known, *dstacks])
    if meant in dstacks:
        return Advice(f"unknown key, and Skerry does not support dstack's `{meant}`; remove it")
    if meant is not None:
        return Advice(f"unknown key; did you mean `{meant}`?", _join(path, meant))
    if advice := _elsewhere(_SYNONYMS.get(word, word.removesuffix("s")), root, top):
        return advice
    return Advice(f"unknown key; {keys_here(known)}")


def keys_here(keys: Collection[str]) -> str:
    if len(keys) > _MAX_LISTED:
        return "the keys are listed in docs/configuration.md and by `skerry schema`"
    return f"the keys here are {listing(keys)}"


def _elsewhere(key: str, root: Descriptor, top: list[str]) -> Advice | None:
    if key in top:
        return Advice(f"`{key}` belongs at the top level; move it there", key)
    level = list(_children("", root, top))
    while level:
        if places := [path for path, message in level if key in fields_by_key(message)]:
            where = " or ".join(f"`{place}`" for place in places[:3])
            return Advice(f"`{key}` belongs under {where}; move it there", _join(places[0], key))
        level = [child for path, m in level for child in _children(path, m, fields_by_key(m))]
    return None


def _children(
    path: str, message: Descriptor, keys: Collection[str]
) -> Iterator[tuple[str, Descriptor]]:
    for key in keys:
        field = fields_by_key(message)[key]
        child = field.message_type
        if child and child.file.package.startswith("skerry.") and not is_map(field):
            yield _join(path, key), child


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key
