"""A spec as a configuration file that reads back as the same spec."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.duration_pb2 import Duration

from skerry.fleets.v1.spec_pb2 import BlockMode
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec import formats
from skerry_spec.expansion import command_places, request_places
from skerry_spec.keys import MONEY_SUFFIX, SIZE_SUFFIX, fields_by_key, is_map, key_of
from skerry_spec.kinds import Spec, blank, noun_of
from skerry_spec.references import OPENING, escape
from skerry_spec.scalars import BOOLEANS, enum_words, word_of
from skerry_spec.shorthands import SHORTHANDS
from skerry_spec.units import format_number

# Text that any YAML reader takes for that same text, with no quotes.
_PLAIN: Final = re.compile(
    r"(?:[A-Za-z/]|\.\.?/|(?:[0-9]+|[0-9]*\.\.[0-9]*|[0-9]+\.[0-9]+)[BGKMTdhmsw%])"
    r"(?:[^:#]|:(?=\S)|(?<=\S)#)*(?<! )"
)
_NUMBERS: Final = re.compile(r"[1-9][0-9]*|0|[0-9]*\.\.[0-9]*|true|off")
_ESCAPES: Final = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t"}

# By message name. A form is used only where it reads back as the same message.
_ONE_LINE: Final[Mapping[str, Callable[[Any], str]]] = {
    "Duration": formats.format_limit,
    "CoreRange": formats.format_range,
    "CountRange": formats.format_range,
    "SizeRange": formats.format_range,
    "FleetNodes": formats.format_range,
    "Cpu": formats.format_cpu,
    "Gpu": formats.format_gpu,
    "Port": formats.format_port,
    "Disk": lambda disk: formats.format_range(disk.size),
    "Retry": lambda retry: "true",
    "FileMapping": lambda file: f"{file.local_path}:{file.path}".rstrip(":"),
    "Repo": lambda repo: f"{repo.local_path or repo.url}:{repo.path}".rstrip(":"),
    "Mount": lambda mount: f"{mount.instance_path}:{mount.path}",
    "InstanceSelector": lambda instance: instance.name,
    "Metrics": lambda metrics: str(metrics.port),
    "ServicePort": lambda port: "auto" if port.auto else str(port.container_port),
    "Model": lambda model: model.name,
    "ReplicaAllowance": lambda a: f"{a.percent}%" if a.HasField("percent") else str(a.count),
    "Blocks": lambda blocks: word_of(BlockMode, blocks.mode) or str(blocks.count),
    "SshHost": lambda host: host.hostname,
    "SshKey": lambda key: key.private,
}


class _Bare(str):
    """A number or a word, which needs no quotes."""


def to_yaml(spec: Spec) -> str:
    """Sensitive values are printed too, unless the spec is redacted first. Uploads are not."""
    copy: Any = type(spec)()
    copy.CopyFrom(spec)
    if isinstance(copy, RunSpec):
        for place in (*command_places(copy), *request_places(copy)):
            if OPENING in place.text:
                place.replace(escape(place.text))
        for entry in (*copy.files, *copy.repos):
            entry.ClearField("upload")
    else:
        copy.type = blank(noun_of(spec)).type
    return "".join(f"{line}\n" for line in _block(_mapping(copy)))


def one_line_values(spec: Spec) -> dict[str, str]:
    """Each key's value, in YAML's flow style."""
    return {key: _flow(value) for key, value in _mapping(spec).items()}


def _flow(value: dict[str, Any] | list[Any] | str) -> str:
    if isinstance(value, str):
        return _scalar(value)
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    return f"{{{', '.join(f'{_scalar(key)}: {_flow(one)}' for key, one in value.items())}}}"


def _mapping(message: Any) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for field, value in message.ListFields():
        key = key_of(field)
        if key == "env":
            tree[key] = [f"{name}={text}" for name, text in sorted(value.items())]
        elif is_map(field):
            tree[key] = dict(sorted(value.items()))
        elif key in fields_by_key(message.DESCRIPTOR):
            items = [_value(field, item) for item in (value if field.is_repeated else [value])]
            tree[key] = items if field.is_repeated else items[0]
    return tree


def _value(field: FieldDescriptor, value: Any) -> Any:
    if field.message_type is not None:
        text = _one_line(value)
        if text is None and isinstance(value, Duration):
            return f"{value.seconds}.{value.nanos:09}s"
        return (
            _mapping(value) if text is None else _Bare(text) if _NUMBERS.fullmatch(text) else text
        )
    if field.enum_type is not None:
        words = {number: word for word, number in enum_words(field.enum_type).items()}
        return words.get(value, str(value))
    if isinstance(value, bool):
        return _Bare(str(value).lower())
    if isinstance(value, str):
        is_amount = field.name.endswith(MONEY_SUFFIX) and re.fullmatch(r"[0-9.]+", value)
        return _Bare(value) if is_amount else value
    return _Bare(format_number(value) + ("GB" if field.name.endswith(SIZE_SUFFIX) else ""))


def _one_line(message: Any) -> str | None:
    write = _ONE_LINE.get(message.DESCRIPTOR.name)
    if write is None:
        return None
    text, again = write(message), type(message)()
    try:
        SHORTHANDS[message.DESCRIPTOR.full_name](text, again)
    except ValueError:
        return None
    return text if text and again == message else None


def _block(tree: dict[str, Any] | list[Any]) -> Iterator[str]:
    is_list = isinstance(tree, list)
    pairs = tree.items() if isinstance(tree, dict) else (("", item) for item in tree)
    for key, value in pairs:
        head = "-" if is_list else f"{_scalar(key)}:"
        if isinstance(value, str):
            first, *rest = _literal(value) or [_scalar(value)]
        elif not value:
            first, rest = "{}", []
        elif is_list:
            first, *rest = _block(value)
        else:
            first, rest = "", list(_block(value))
        yield f"{head} {first}" if first else head
        yield from (f"  {line}" if line else "" for line in rest)


def _literal(text: str) -> list[str] | None:
    """Text of several lines as a `|` block, if that keeps it exactly."""
    lines = text.removesuffix("\n").split("\n")
    exact = all(line.isprintable() and not line.endswith(" ") for line in lines)
    if len(lines) > 1 and exact and lines[-1] and lines[0][:1] not in ("", " "):
        return ["|" if text.endswith("\n") else "|-", *lines]
    return None


def _scalar(text: str) -> str:
    if isinstance(text, _Bare):
        return text
    if not text.isprintable():
        return '"' + "".join(map(_escaped, text)) + '"'
    if _PLAIN.fullmatch(text) and text.lower() not in (*BOOLEANS, "null"):
        return text
    return "'" + text.replace("'", "''") + "'"


def _escaped(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    return character if character.isprintable() else f"\\U{ord(character):08x}"
