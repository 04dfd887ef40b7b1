"""YAML text to nodes, within limits.

Only the parser's events are used. It does not recurse, unlike libyaml's composer, which deep
nesting can crash, and here every limit is checked as the events arrive.
"""

import re
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

import yaml

from skerry_spec import syntax
from skerry_spec.colons import hide_colons
from skerry_spec.problems import Report, key_path
from skerry_spec.text import MAX_FILE_BYTES, TOO_LARGE

MAX_DEPTH: Final = 32
# These two count a whole file, with each alias as a copy of what it names.
MAX_NODES: Final = 20_000
MAX_CHARACTERS: Final = 4 << 20
_MAX_LOOKAHEAD: Final = 4096

_Parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)

_TAG: Final = "tag:yaml.org,2002:"
_NULL, _STR, _SEQ, _MAP = (_TAG + name for name in ("null", "str", "seq", "map"))
_ALLOWED_TAGS: Final = {None, _NULL, _STR, _SEQ, _MAP, _TAG + "int", _TAG + "float", _TAG + "bool"}
_NULL_WORDS: Final = {"", "~", "null", "Null", "NULL"}
_LINE_BREAK: Final = re.compile(r"\r\n?")
_SURROGATE: Final = re.compile(r"[\ud800-\udfff]")

Pair = tuple[yaml.ScalarNode, yaml.Node]


def compose(text: str, source: str) -> list[yaml.Node]:
    """The documents that are not empty.

    Every scalar holds its text as typed, every key is a scalar that is unique in its mapping, and
    merge keys are resolved.
    """
    report = Report(source)
    documents = compose_into(report, text)
    report.raise_if_any()
    return documents


def compose_into(report: Report, text: str) -> list[yaml.Node]:
    """Like `compose`, but problems that leave the rest readable are only added to `report`."""
    if len(text) > MAX_FILE_BYTES or len(text.encode(errors="replace")) > MAX_FILE_BYTES:
        report.abort("", TOO_LARGE)
    # Files joined with `cat` keep a byte-order mark at the start of each.
    text = _LINE_BREAK.sub("\n", text).lstrip("\ufeff").replace("\n\ufeff", "\n")
    # Nobody sees these, yet in a block they would count, and undo a closing `\`.
    if " \n" in text or "\t\n" in text or text.endswith((" ", "\t")):
        text = "\n".join(line.rstrip(" \t") for line in text.split("\n"))
    if unreadable := syntax.unreadable_character(text):
        report.abort("", unreadable[1], unreadable[0])
    # libyaml takes quadratic time over these, before it gives any event to count.
    if (directive := f"\n{text}".find("\n%TAG")) >= 0:
        line = text.count("\n", 0, directive) + 1
        report.abort("", "custom YAML tags are not supported; remove the `%TAG` line", line)
    try:
        documents = [node for node in _Composer(text, report).documents() if not is_null(node)]
    except yaml.MarkedYAMLError as error:
        line, message = syntax.explain(error, text)
        report.abort("", message, line)
    return documents


def is_null(node: yaml.Node) -> bool:
    """Whether the value is left out, or is an unquoted `null` or `~`."""
    return node.tag == _NULL


def line_of(node: yaml.Node | yaml.Event) -> int:
    return node.start_mark.line + 1 if node.start_mark else 1


def source_lines(node: yaml.Node) -> list[str]:
    """A scalar as it stands in the file."""
    lines = _lines(node)[node.start_mark.line : node.end_mark.line + 1] or [""]
    if node.start_mark.line + len(lines) > node.end_mark.line:
        lines[-1] = lines[-1][: node.end_mark.column]
    lines[0] = lines[0][node.start_mark.column :]
    return lines


def rest_of_line(node: yaml.Node) -> str:
    """The start of what follows a scalar on its last line."""
    line = "".join(_lines(node)[node.end_mark.line : node.end_mark.line + 1])
    return line[node.end_mark.column : node.end_mark.column + _MAX_LOOKAHEAD].lstrip()


def _lines(node: yaml.Node) -> list[str]:
    return node.lines if isinstance(node, _Scalar) else []


class _Scalar(yaml.ScalarNode):
    lines: list[str]  # Of the whole file.


class _Anchored(NamedTuple):
    node: yaml.Node
    nodes: int
    characters: int
    height: int


class _Composer:
    def __init__(self, text: str, report: Report) -> None:
        self._lines = text.split("\n")
        text, self._colon = hide_colons(text)
        self._parser = _Parser(text)
        self._report = report
        self._anchors: dict[str, _Anchored] = {}
        self._nodes = self._characters = self._deepest = 0

    def documents(self) -> Iterator[yaml.Node]:
        while (event := self._next()) is not None:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                yield self._node(self._next(), "", 1)

    def _next(self) -> Any:
        try:
            return self._parser.get_event()
        except (ValueError, OverflowError):
            # Without libyaml, this is how an escape beyond Unicode's range fails.
            raise yaml.MarkedYAMLError(None, None, "escape", self._parser.get_mark()) from None

    def _node(self, event: Any, path: str, depth: int) -> yaml.Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, path, depth)
        if event.tag not in _ALLOWED_TAGS:
            message = f"a value that starts with `!` is a YAML tag; {syntax.QUOTE_IT}"
            self._report.abort(path, message, line_of(event))
        if event.anchor is None:
            return self._content(event, path, depth)

        nodes, characters, deepest = self._nodes, self._characters, self._deepest
        self._deepest = depth
        node = self._content(event, path, depth)
        self._anchors[event.anchor] = _Anchored(
            node, self._nodes - nodes, self._characters - characters, self._deepest - depth
        )
        self._deepest = max(deepest, self._deepest)
        if is_null(node) and not node.value:
            message = f"a value that starts with `&` is a YAML anchor; {syntax.QUOTE_IT}"
            self._report.add(path, message, line_of(event))
        return node

    def _alias(self, event: yaml.AliasEvent, path: str, depth: int) -> yaml.Node:
        # An anchor is known only once its value is complete, so no node can contain itself.
        anchored = self._anchors.get(event.anchor or "")
        if anchored is None:
            message = (
                "a value that starts with `*` is a YAML alias, and this one names no earlier "
                f"anchor in its document; define the anchor first, or {syntax.QUOTE_IT}"
            )
            self._report.abort(path, message, line_of(event))
        self._count(event, anchored.nodes, anchored.characters, depth + anchored.height)
        return anchored.node

    def _count(self, event: yaml.Event, nodes: int, characters: int, depth: int) -> None:
        self._nodes += nodes
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            message = f"values are nested more than {MAX_DEPTH} deep; flatten them"
        elif self._nodes > MAX_NODES:
            message = (
                f"the file has more than {MAX_NODES} keys and values, counting what its aliases "
                "expand to; split it or use fewer aliases"
            )
        elif self._characters > MAX_CHARACTERS:
            message = "the file's aliases expand to more than 4 MiB of text; use fewer"
        else:
            return
        self._report.abort("", message, line_of(event))

    def _content(self, event: Any, path: str, depth: int) -> yaml.Node:
        if isinstance(event, yaml.ScalarEvent):
            self._count(event, 1, len(event.value), depth)
            return self._scalar(event, path)
        self._count(event, 1, 0, depth)
        if isinstance(event, yaml.SequenceStartEvent):
            return self._sequence(event, path, depth)
        return self._mapping(event, path, depth)

    def _scalar(self, event: Any, path: str) -> yaml.ScalarNode:
        value = event.value.replace(self._colon, ":") if self._colon else event.value
        style = event.style or None
        if not value.isascii():
            if style is None:
                value = self._without_pasted_marks(value, path, line_of(event))
            elif _SURROGATE.search(value):
                raise yaml.MarkedYAMLError(None, None, "escape", event.start_mark)
        null = style is None and value in _NULL_WORDS and event.tag != _STR
        tag = _NULL if null else _STR
        node = _Scalar(tag, value, event.start_mark, event.end_mark, style)
        node.lines = self._lines
        return node

    def _without_pasted_marks(self, value: str, path: str, line: int) -> str:
        if value[0] in syntax.ODD_SPACES:
            self._report.abort(path, syntax.ODD_SPACE, line)
        if value[0] in syntax.CURLY_QUOTES:
            inner = value.strip(syntax.CURLY_QUOTES)
            if value[-1] in syntax.CURLY_QUOTES:
                self._report.add(path, syntax.CURLY, line)
                return inner
            # YAML cut the value short, unless it is prose that goes on after a quotation.
            if set(inner).isdisjoint(syntax.CURLY_QUOTES):
                self._report.abort(path, syntax.CURLY, line)
        return value

    def _sequence(self, start: Any, path: str, depth: int) -> yaml.SequenceNode:
        items: list[yaml.Node] = []
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            items.append(self._node(event, f"{path}[{len(items)}]", depth + 1))
        return yaml.SequenceNode(_SEQ, items, start.start_mark, None, start.flow_style)

    def _mapping(self, start: Any, path: str, depth: int) -> yaml.MappingNode:
        pairs: dict[str, Pair] = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            key = self._node(event, path, depth + 1)
            if not isinstance(key, yaml.ScalarNode):
                message = f"a list or mapping cannot be a key; if this is text, {syntax.QUOTE_IT}"
                self._report.abort(path, message, line_of(event))
            field = key_path(path, key.value)
            value = self._node(self._next(), path if key.value == "<<" else field, depth + 1)
            if key.value in pairs:
                first = line_of(pairs[key.value][0])
                message = f"this key is repeated, first on line {first}; keep only one"
                self._report.add(field, message, line_of(event))
            else:
                pairs[key.value] = key, value
        if "<<" in pairs and pairs["<<"][0].style is None:
            self._merge(pairs, path)
        content = list(pairs.values())
        return yaml.MappingNode(_MAP, content, start.start_mark, None, start.flow_style)

    def _merge(self, pairs: dict[str, Pair], path: str) -> None:
        """A mapping's own keys win over merged ones, and an earlier merge over a later."""
        key, value = pairs.pop("<<")
        for merged in value.value if isinstance(value, yaml.SequenceNode) else [value]:
            if not isinstance(merged, yaml.MappingNode):
                message = (
                    "`<<` merges mappings; give it one, such as `*defaults`, or a list of them"
                )
                self._report.add(path, message, line_of(key))
                return
            for pair in merged.value:
                pairs.setdefault(pair[0].value, pair)
