"""Fills a protobuf message from YAML nodes, led by the message's descriptor.

A new field needs no code here: its type decides what its text means (`scalars`), and a message
with a one-line form has an entry in `shorthands`.
"""

from collections.abc import Mapping
from typing import Any, Final

import yaml
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from skerry_spec.advice import advise, keys_here
from skerry_spec.cautions import unitless_memory
from skerry_spec.dstack import DSTACK_KEYS, REPLICA_GROUPS, DstackKey
from skerry_spec.env import list_entry, refuse_tail
from skerry_spec.gpu_requests import joined_names
from skerry_spec.keys import HOLDER_PREFIX, fields_by_key, is_map, is_sensitive, key_of
from skerry_spec.nodes import is_null, line_of, rest_of_line
from skerry_spec.places import Places, lineage
from skerry_spec.problems import Problem, Report, key_path
from skerry_spec.scalars import find_enum, parse_scalar
from skerry_spec.shorthands import MAIN_FIELDS, SHORTHANDS
from skerry_spec.syntax import QUOTE_IT
from skerry_spec.typed_text import (
    CURLY_IN_COMMAND,
    CURLY_IN_ENV,
    check_whole,
    command_text,
    has_curly_quotes,
)
from skerry_spec.variables import inherited_value

# `{}` for one of these says nothing. For any other, such as `retry` or `gpu`, it asks for one.
_NOTHING_WHEN_EMPTY: Final = {"Resources", "Cpu", "Disk", "CoreRange", "CountRange", "SizeRange"}
_COMMAND_FIELDS: Final = {"commands", "init", "command"}


class DocumentReader:
    """Reads one document into `root`, and remembers where each field was.

    `kind` is the document's `type`, if that is known. `given` has values for bare names in `env`.
    """

    def __init__(
        self,
        root: Message,
        report: Report,
        environ: Mapping[str, str] | None,
        kind: str | None = None,
        given: Mapping[str, str] | None = None,
    ) -> None:
        self.places = Places(report.source)
        self.warnings: list[Problem] = []
        self.empty_lists: set[str] = set()
        self.inherited: set[str] = set()  # The bare names in `env`.
        self._root: Any = root
        self._report = report
        self._environ = environ
        self._kind = kind
        self._given = given or {}
        self._lines = self.places.lines
        self._refused: set[str] = set()

    def read(self, document: yaml.Node) -> None:
        self._lines[""] = line_of(document)
        try:
            self._message(self._root, document, "")
        except ValueError as error:
            self.refuse("", str(error))

    def refuse(self, path: str, message: str) -> None:
        self._refused.add(path)
        self._report.include(self.places.locate(path, message))

    def refuse_unless_explained(self, path: str, message: str) -> None:
        """Report a problem of the finished message, unless it follows from one already reported."""
        if self._refused.isdisjoint(lineage(path)):
            self._report.include(self.places.locate(path, message))

    def _warn(self, path: str, message: str | None) -> None:
        if message:
            self.warnings.append(self.places.locate(path, message))

    def _message(self, message: Any, node: yaml.Node, path: str) -> None:
        descriptor = message.DESCRIPTOR
        shorthand = SHORTHANDS.get(descriptor.full_name)
        # A Duration's seconds and nanos are not part of the file format.
        has_keys = descriptor.file.package != "google.protobuf"
        if isinstance(node, yaml.MappingNode) and has_keys:
            if descriptor.name not in _NOTHING_WHEN_EMPTY:
                message.SetInParent()
            if inner := _abbreviated_field(descriptor, node):
                self.places.abbreviated.add(path)
            for key, value in node.value:
                self._key(getattr(message, inner) if inner else message, key, value, path)
        elif path == "replicas" and _is_list_of_mappings(node):
            self._refused.update(("commands", "scaling"))
            raise ValueError(REPLICA_GROUPS)
        elif shorthand is not None:
            self.places.abbreviated.add(path)
            if descriptor.name == "Gpu" and isinstance(node, yaml.SequenceNode):
                text = joined_names([_text(item) for item in node.value])
            else:
                text = _text(node)
            self._warn(path, shorthand(text, message))
        else:
            keys = keys_here(fields_by_key(descriptor))
            raise ValueError(f"expected `key: value` lines, with a space after each colon; {keys}")

    def _key(self, message: Any, key: yaml.Node, value: yaml.Node, parent: str) -> None:
        path = key_path(parent, key.value)
        field = fields_by_key(message.DESCRIPTOR).get(key.value)
        if field is None:
            self._unknown_key(message.DESCRIPTOR, key, value, parent)
            return
        self._lines[path] = line_of(key)
        self._refused.discard(path)  # An unknown key that was taken for this one was not.
        if is_null(value):
            return
        try:
            if path == "type" and isinstance(value, yaml.ScalarNode) and field.enum_type:
                # The caller has judged the word, to choose the message.
                message.type = find_enum(field.enum_type, value.value) or 0
                self._refused.add(path)
            else:
                self._field(message, field, value, path)
                self._warn(path, unitless_memory(path, value.value))
        except ValueError as error:
            self.refuse(path, str(error))

    def _unknown_key(
        self, message: Descriptor, key: yaml.Node, value: yaml.Node, parent: str
    ) -> None:
        path, line = key_path(parent, key.value), line_of(key)
        if not parent and key.value.startswith(HOLDER_PREFIX):
            return
        if known := DSTACK_KEYS.get(message.full_name, {}).get(key.value):
            if not _is_harmless(known, value):
                text = f"Skerry does not support dstack's `{key.value}`; {known.remedy}"
                self._report.add(path, text, line)
                self._refused.update(key_path(parent, other) for other in known.stands_for)
            elif not is_null(value):
                text = f"dstack's `{key.value}` is ignored, and changes nothing here; remove it"
                self.warnings.append(Problem(path, text, self.places.source, line))
            return
        if is_null(value) and any(map(is_sensitive, message.fields)) and parent:
            # In braces a comma cuts a password in two, and its tail becomes a key.
            self._report.add(parent, f"has a key with no value; if it is text, {QUOTE_IT}", line)
            return
        advice = advise(key.value, parent, message, self._root.DESCRIPTOR, self._kind)
        self._report.add(path, advice.message, line)
        if advice.meant is not None and advice.meant not in self._lines:
            self._refused.add(advice.meant)

    def _field(self, message: Any, field: FieldDescriptor, node: yaml.Node, path: str) -> None:
        oneof = field.containing_oneof
        if oneof is not None and (rival := message.WhichOneof(oneof.name)):
            raise ValueError(f"cannot go with `{rival}`; keep only one")
        if field.name == "env":
            self._env(message.env, node, path)
        elif is_map(field):
            self._map(getattr(message, field.name), node, path)
        elif field.is_repeated:
            self._list(getattr(message, field.name), field, node, path)
        elif field.message_type is not None:
            self._message(getattr(message, field.name), node, path)
        else:
            setattr(message, field.name, self._scalar(field, node, path))

    def _scalar(self, field: FieldDescriptor, node: yaml.Node, path: str) -> Any:
        if field.name not in _COMMAND_FIELDS or not isinstance(node, yaml.ScalarNode):
            return parse_scalar(field, _text(node))
        if has_curly_quotes(node.value):
            self._warn(path, CURLY_IN_COMMAND)
        return parse_scalar(field, command_text(node))

    def _list(self, values: Any, field: FieldDescriptor, node: yaml.Node, path: str) -> None:
        for item, item_path in self._items(node, path):
            try:
                if field.message_type is not None:
                    entry = values.add()
                    if is_null(item):
                        raise ValueError(
                            f"is empty; fill it in, or remove it from `{key_of(field)}`"
                        )
                    self._message(entry, item, item_path)
                else:
                    # A refused item keeps its place, so that later ones keep their index.
                    values.append("" if field.type == FieldDescriptor.TYPE_STRING else 0)
                    values[-1] = self._scalar(field, item, item_path)
            except ValueError as error:
                self.refuse(item_path, str(error))

    def _items(self, node: yaml.Node, path: str) -> list[tuple[yaml.Node, str]]:
        """A list's items with their paths. A single value is a list of one."""
        if isinstance(node, yaml.ScalarNode):
            if node.style is None and node.end_mark.line > node.start_mark.line:
                raise ValueError("YAML would join these lines into one; start each item with `- `")
            self.places.abbreviated.add(path)
            return [(node, path)]
        nodes = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not nodes:
            self.empty_lists.add(path)
        items = [(item, f"{path}[{index}]") for index, item in enumerate(nodes)]
        self._lines.update((item_path, line_of(item)) for item, item_path in items)
        return items

    def _map(self, values: Any, node: yaml.Node, parent: str) -> None:
        if not isinstance(node, yaml.MappingNode):
            raise ValueError("expected `key: value` lines, with a space after each colon")
        for key, value in node.value:
            if is_null(value) and not value.value and not rest_of_line(key).startswith(":"):
                # Not named: it may be the tail of a value.
                cause = "has a key with no `:`, as when a comma in braces cuts a value in two"
                self._report.add(parent, f"{cause}; add the `:`, or {QUOTE_IT}", line_of(key))
                continue
            path = key_path(parent, key.value)
            self._lines[path] = line_of(key)
            try:
                values[key.value] = _text(value)
                check_whole(value)
            except ValueError as error:
                self.refuse(path, str(error))

    def _env(self, values: Any, node: yaml.Node, path: str) -> None:
        if isinstance(node, yaml.MappingNode):
            self._map(values, node, path)
            return
        if isinstance(node, yaml.ScalarNode) and node.style in ("|", ">"):
            raise ValueError("expected a list or a mapping; start each `NAME=value` with `- `")
        previous: yaml.Node | None = None
        for item, item_path in self._items(node, path):
            before, previous = previous, item
            try:
                name, value = list_entry(item)
                if value is None and name not in self._given and name not in (self._environ or ()):
                    refuse_tail(before, item)
                if isinstance(item, yaml.ScalarNode):
                    check_whole(item)
                elif isinstance(value, yaml.ScalarNode):
                    check_whole(value)
            except ValueError as error:
                self.refuse(item_path, str(error))
            else:
                self._variable(values, name, value, path, line_of(item))
                if isinstance(item, yaml.ScalarNode) and not item.style:
                    self._warn(item_path, CURLY_IN_ENV if has_curly_quotes(item.value) else None)

    def _variable(
        self, values: Any, name: str, node: yaml.Node | None, parent: str, line: int
    ) -> None:
        path = key_path(parent, name)
        if name in values:
            message = f"this name is repeated, first on line {self._lines[path]}; keep only one"
            self._report.add(path, message, line)
            return
        self._lines[path] = line
        values[name] = ""  # So that a reference to a refused one is not refused as well.
        try:
            if node is not None:
                values[name] = _text(node)
            else:
                self.inherited.add(name)
                given = self._given.get(name)
                values[name] = inherited_value(name, self._environ) if given is None else given
        except ValueError as error:
            self.refuse(path, str(error))


def _abbreviated_field(message: Descriptor, node: yaml.MappingNode) -> str | None:
    """The main field, if the mapping holds that field's keys in place of the message's own."""
    name = MAIN_FIELDS.get(message.full_name)
    inner = message.fields_by_name[name].message_type if name else None
    if inner and all(key.value in fields_by_key(inner) for key, _ in node.value):
        return name
    return None


def _is_list_of_mappings(node: yaml.Node) -> bool:
    items = node.value if isinstance(node, yaml.SequenceNode) else ()
    return any(isinstance(item, yaml.MappingNode) for item in items)


def _is_harmless(key: DstackKey, value: yaml.Node) -> bool:
    if key.harmless is None or is_null(value) or not value.value:
        return True
    return isinstance(value, yaml.ScalarNode) and value.value.lower() in key.harmless


def _text(node: yaml.Node) -> str:
    if isinstance(node, yaml.ScalarNode):
        return str(node.value)
    found = "list" if isinstance(node, yaml.SequenceNode) else "mapping"
    raise ValueError(f"expected a single value, not a {found}; if this is text, {QUOTE_IT}")
