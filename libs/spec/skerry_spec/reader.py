"""Fills a protobuf message from YAML nodes, led by the message's descriptor.

A new field needs no code here: its type decides what its text means (`scalars`), and a message
with a one-line form has an entry in `shorthands`.
"""

import re
from collections.abc import Mapping
from typing import Any, Final

import yaml
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from skerry_spec import env
from skerry_spec.keys import advise, fields_by_key, listing
from skerry_spec.nodes import is_null, line_of
from skerry_spec.problems import Report, key_path
from skerry_spec.scalars import parse_scalar
from skerry_spec.shorthands import MAIN_FIELDS, SHORTHANDS
from skerry_spec.syntax import QUOTE_IT

_LAST_STEP: Final = re.compile(r"[.\[]?[^.\[]*$")


class DocumentReader:
    """Reads one document into `root`, and remembers where each field was."""

    def __init__(self, root: Message, report: Report, environ: Mapping[str, str] | None) -> None:
        self._root: Any = root
        self._report = report
        self._environ = environ
        self._lines: dict[str, int] = {}
        self._refused: set[str] = set()

    def read(self, document: yaml.Node) -> None:
        self._lines[""] = line_of(document)
        try:
            self._message(self._root, document, "")
        except ValueError as error:
            self._refuse("", str(error))

    def locate(self, field: str, message: str) -> None:
        """Report a problem of the finished message, unless it follows from one already reported."""
        lineage = [field]
        while lineage[-1]:
            lineage.append(_LAST_STEP.sub("", lineage[-1], count=1))
        if self._refused.isdisjoint(lineage):
            # A shorthand or a single value stands for fields that the file never names.
            written = next(path for path in lineage if path in self._lines)
            self._report.add(written or field, message, self._lines[written])

    def _refuse(self, path: str, message: str) -> None:
        self._refused.add(path)
        self._report.add(path, message, self._lines[path])

    def _message(self, message: Any, node: yaml.Node, path: str) -> None:
        descriptor = message.DESCRIPTOR
        shorthand = SHORTHANDS.get(descriptor.full_name)
        # A Duration's seconds and nanos are not part of the file format.
        has_keys = descriptor.file.package != "google.protobuf"
        if isinstance(node, yaml.MappingNode) and has_keys:
            inner = _abbreviated_field(descriptor, node)
            for key, value in node.value:
                self._key(getattr(message, inner) if inner else message, key, value, path)
        elif shorthand is not None:
            shorthand(_text(node), message)
        else:
            keys = listing(fields_by_key(descriptor))
            raise ValueError(
                f"expected `key: value` lines, with a space after each colon; the keys are {keys}"
            )

    def _key(self, message: Any, key: yaml.Node, value: yaml.Node, parent: str) -> None:
        path = key_path(parent, key.value)
        field = fields_by_key(message.DESCRIPTOR).get(key.value)
        if field is None:
            advice = advise(key.value, parent, message.DESCRIPTOR, self._root.DESCRIPTOR)
            self._report.add(path, advice.message, line_of(key))
            if advice.meant is not None and advice.meant not in self._lines:
                self._refused.add(advice.meant)
            return
        self._lines[path] = line_of(key)
        self._refused.discard(path)  # An unknown key that was taken for this one was not.
        if not is_null(value):
            try:
                self._field(message, field, value, path)
            except ValueError as error:
                self._refuse(path, str(error))

    def _field(self, message: Any, field: FieldDescriptor, node: yaml.Node, path: str) -> None:
        if field.name == "env":
            self._env(message.env, node, path)
        elif field.is_repeated:
            self._list(getattr(message, field.name), field, node, path)
        elif field.message_type is not None:
            self._message(getattr(message, field.name), node, path)
        else:
            setattr(message, field.name, parse_scalar(field, _text(node)))

    def _list(self, values: Any, field: FieldDescriptor, node: yaml.Node, path: str) -> None:
        for item, item_path in self._items(node, path):
            try:
                if field.message_type is not None:
                    self._message(values.add(), item, item_path)
                else:
                    # A refused item keeps its place, so that later ones keep their index.
                    values.append("" if field.type == FieldDescriptor.TYPE_STRING else 0)
                    values[-1] = parse_scalar(field, _text(item))
            except ValueError as error:
                self._refuse(item_path, str(error))

    def _items(self, node: yaml.Node, path: str) -> list[tuple[yaml.Node, str]]:
        """A list's items with their paths. A single value is a list of one."""
        if isinstance(node, yaml.SequenceNode):
            items = [(item, f"{path}[{index}]") for index, item in enumerate(node.value)]
            self._lines.update((item_path, line_of(item)) for item, item_path in items)
            return items
        unquoted = isinstance(node, yaml.ScalarNode) and node.style is None
        if unquoted and node.end_mark.line > node.start_mark.line:
            raise ValueError("YAML would join these lines into one; start each item with `- `")
        return [(node, path)]

    def _env(self, values: Any, node: yaml.Node, path: str) -> None:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                self._variable(values, key.value, value, path, line_of(key))
            return
        if isinstance(node, yaml.ScalarNode) and node.style in ("|", ">"):
            raise ValueError("expected a list or a mapping; start each `NAME=value` with `- `")
        for item, item_path in self._items(node, path):
            try:
                name, value = env.list_entry(item)
            except ValueError as error:
                self._refuse(item_path, str(error))
            else:
                self._variable(values, name, value, path, line_of(item))

    def _variable(
        self, values: Any, name: str, node: yaml.Node | None, parent: str, line: int
    ) -> None:
        path = key_path(parent, name)
        if name in values:
            message = f"this name is repeated, first on line {self._lines[path]}; keep only one"
            self._report.add(path, message, line)
            return
        self._lines[path] = line
        try:
            values[name] = env.inherited_value(name, self._environ) if node is None else _text(node)
        except ValueError as error:
            self._refuse(path, str(error))


def _abbreviated_field(message: Descriptor, node: yaml.MappingNode) -> str | None:
    """The main field, if the mapping holds that field's keys in place of the message's own."""
    name = MAIN_FIELDS.get(message.full_name)
    inner = message.fields_by_name[name].message_type if name else None
    if inner and all(key.value in fields_by_key(inner) for key, _ in node.value):
        return name
    return None


def _text(node: yaml.Node) -> str:
    if isinstance(node, yaml.ScalarNode):
        return str(node.value)
    found = "list" if isinstance(node, yaml.SequenceNode) else "mapping"
    raise ValueError(f"expected a single value, not a {found}; if this is text, {QUOTE_IT}")
