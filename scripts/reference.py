"""Print the configuration reference, from the protos' comments and the tables of libs/spec."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor

from skerry_spec import nodes
from skerry_spec.arguments import MAX_REFERENCES
from skerry_spec.keys import MONEY_SUFFIX, SIZE_SUFFIX, fields_by_key, is_map
from skerry_spec.kinds import KEYS_BY_RUN_TYPE, KEYS_BY_TYPE
from skerry_spec.problems import MAX_PROBLEMS
from skerry_spec.schema import comments, meanings, meanings_of_types, message_of
from skerry_spec.text import MAX_FILE_BYTES
from skerry_spec.validation import MAX_SPEC_BYTES
from skerry_spec.validation.env import MAX_ENTRY_BYTES
from skerry_spec.validation.inputs import MAX_FILES
from skerry_spec.validation.resources import MAX_GPU_NAMES, MAX_GPUS
from skerry_spec.validation.rules import MAX_COUNT, MAX_DURATION
from skerry_spec.validation.schedules import MAX_CRON_LINES
from skerry_spec.validation.services import MAX_PROBES, MAX_REPLICAS

TEMPLATE = Path(__file__).with_name("configuration.md.in")
MIB = 1 << 20

LIMITS = {
    "A file": f"{MAX_FILE_BYTES / MIB:g} MiB",
    "Nesting": f"{nodes.MAX_DEPTH} levels",
    "A file with its aliases expanded": (
        f"{nodes.MAX_NODES:,} keys and values, and {nodes.MAX_CHARACTERS:,} characters"
    ),
    "One document's spec": f"{MAX_SPEC_BYTES / MIB:g} MiB",
    "Text that `${{ env.NAME }}` copies in a file": f"{MAX_SPEC_BYTES / MIB:g} MiB",
    "An env variable": f"{MAX_ENTRY_BYTES >> 10} KiB",
    "`${{ run.args }}` in one command": f"{MAX_REFERENCES}",
    "Nodes, or a fleet's hosts": f"{MAX_COUNT:,}",
    "Replicas": f"{MAX_REPLICAS:,}",
    "GPUs on one host": f"{MAX_GPUS}",
    "GPU models that a job names": f"{MAX_GPU_NAMES}",
    "A duration": f"{MAX_DURATION.days:,} days",
    "Entries in `files`": f"{MAX_FILES}",
    "Probes": f"{MAX_PROBES}",
    "Cron lines": f"{MAX_CRON_LINES}",
    "Errors shown for one file": f"{MAX_PROBLEMS}",
    "An upload": "`upload_limit` in the server's [config.yml](server.md); 256MB by default",
}
SCALARS = {
    FieldDescriptor.TYPE_STRING: "text",
    FieldDescriptor.TYPE_BOOL: "boolean",
    FieldDescriptor.TYPE_DOUBLE: "number",
    FieldDescriptor.TYPE_UINT32: "whole number",
}


def reference() -> str:
    messages, enums = _reachable()
    parts = {
        "limits": [_table(["What", "At most"], LIMITS.items())],
        "types": [_shared_keys(), *map(_type, KEYS_BY_TYPE)],
        "nested": [_message(message) for message in messages],
        "enums": [_enum(enum) for enum in enums],
    }
    text = TEMPLATE.read_text(encoding="utf-8")
    return re.sub(r"(?m)^@(\w+)$", lambda found: "\n\n".join(parts[found[1]]), text)


def _shared() -> frozenset[str]:
    return frozenset.intersection(*KEYS_BY_RUN_TYPE.values())


def _shared_keys() -> str:
    kinds = ", ".join(f"[`{kind}`](#type-{kind})" for kind in KEYS_BY_RUN_TYPE)
    lead = f"These keys are for every type of run: {kinds}."
    return f"## Every run\n\n{lead}\n\n{_keys(message_of('task'), _shared())}"


def _type(kind: str) -> str:
    lead, keys = meanings_of_types()[kind], KEYS_BY_TYPE[kind]
    if kind in KEYS_BY_RUN_TYPE:
        lead += " It has the keys of [every run](#every-run), and these."
        keys -= _shared()
    if kind == "service":
        lead += " `apply` refuses `schedule`."
    if kind == "fleet":
        lead += " `apply` refuses `retry`."
    table = _keys(message_of(kind), keys)
    return f"## `type: {kind}`\n\n{lead}\n\n{table}"


def _message(message: Descriptor) -> str:
    table = _keys(message, frozenset(fields_by_key(message)))
    return f"### {message.name}\n\n{comments()[message.full_name]}\n\n{table}"


def _enum(enum: EnumDescriptor) -> str:
    rows = [(f"`{word}`", meaning) for word, meaning in meanings(enum).items()]
    table = _table(["Value", "Meaning"], rows)
    return f"### {enum.name}\n\n{comments()[enum.full_name]}\n\n{table}"


def _keys(message: Descriptor, keys: frozenset[str]) -> str:
    fields = {key: field for key, field in fields_by_key(message).items() if key in keys}
    rows = [[f"`{key}`", _type_of(f), comments()[f.full_name]] for key, f in fields.items()]
    return _table(["Key", "Type", "Meaning"], rows)


def _type_of(field: FieldDescriptor) -> str:
    if is_map(field):
        return "[env](#environment-variables)" if field.name == "env" else "mapping of text"
    if named := _nested(field):
        name = f"[{named.name}](#{named.name.lower()})"
    elif field.message_type:
        name = field.message_type.name.lower()
    elif field.name.endswith((SIZE_SUFFIX, MONEY_SUFFIX)):
        name = "size" if field.name.endswith(SIZE_SUFFIX) else "money"
    else:
        name = SCALARS[field.type]
    return f"list of {name}" if field.is_repeated else name


def _nested(field: FieldDescriptor) -> Descriptor | EnumDescriptor | None:
    """The field's type, if that has a section of its own."""
    named = field.message_type or field.enum_type
    ours = named is not None and named.file.package.startswith("skerry.")
    return named if ours and not is_map(field) else None


def _reachable() -> tuple[list[Descriptor], list[EnumDescriptor]]:
    """The messages and enums that a file can hold, by name."""
    found: dict[str, Descriptor | EnumDescriptor] = {}
    pending = [message_of(kind) for kind in KEYS_BY_TYPE]
    while pending:
        for field in fields_by_key(pending.pop()).values():
            if (named := _nested(field)) and named.name not in found:
                found[named.name] = named
                pending += [field.message_type] if field.message_type else []
    ordered = [found[name] for name in sorted(found)]
    return (
        [each for each in ordered if isinstance(each, Descriptor)],
        [each for each in ordered if isinstance(each, EnumDescriptor)],
    )


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (headings, *rows)]
    first, *rest = (f"| {line} |" for line in lines)
    return "\n".join([first, "|---" * len(headings) + "|", *rest])


if __name__ == "__main__":
    sys.stdout.buffer.write(reference().encode())
