"""Lets a command or a `NAME=value` entry contain `: `, which YAML would take for a mapping.

The colons of such a line are swapped for an unused character before parsing, and swapped back in
every scalar afterwards. Positions stay the same, and a swap inside quotes, a block scalar or a
comment changes nothing. After a command's first line, only what is plainly shell is treated, so
that a key indented too far is still an error and never becomes the tail of a command.
"""

import re
from collections.abc import Iterator
from typing import Final

_COMMAND_KEYS: Final = ("commands", "command", "init", "setup")

_CONTENT_LINE: Final = re.compile(r"^( *)[^ #\n].*", re.MULTILINE)
_COMMAND_KEY: Final = re.compile(rf"(?:- +)?((?:{'|'.join(_COMMAND_KEYS)}) *:)(?!\S)")
_HEADING: Final = re.compile(r"- +[\w-]+: *")  # Such as `- setup:`, which is no command.
_ENV_ENTRY: Final = re.compile(r"- +\w+=")
_COLON: Final = re.compile(r":(?!\S)")
_PLAINLY_SHELL: Final = (
    r"""(?s)\\.|'[^']*'|"(?:[^"\\]|\\.)*\"""",
    r"(?m)^ *--?\w.*",  # A line of options.
    r"(?:(?<=\\\n)|(?<=&&\n)).*",  # A line that the one before asks for.
)
_PRIVATE_USE: Final = re.compile(r"[\ue000-\uf8ff]|\\(?:u|U0000)([EeFf][0-9A-Fa-f]{3})")


def hide_colons(text: str) -> tuple[str, str | None]:
    """The text to parse, and the character that stands for a colon in it, if any does."""
    spans = [span for span in _verbatim_spans(text) if _COLON.search(text, *span)]
    stand_in = _unused_character(text) if spans else None
    if stand_in is None:
        return text, None
    parts, position = [], 0
    for start, end in sorted(spans):
        if end > position:
            hidden = _COLON.sub(stand_in, text[max(start, position) : end])
            parts += [text[position:start], hidden]
            position = end
    return "".join([*parts, text[position:]]), stand_in


def _verbatim_spans(text: str) -> Iterator[tuple[int, int]]:
    key_column: int | None = None  # Of the command list that this line is in.
    in_braces = False
    command: tuple[int, int] | None = None  # The first line of one that may go on.
    for line in _CONTENT_LINE.finditer(text):
        indent, start, end = len(line[1]), line.end(1), line.end()
        is_item = text.startswith("- ", start)
        if command and (is_item or key_column is None or indent <= key_column):
            yield from _continuation(text, command, line.start())
            command = None
        if key_column is not None and (indent > key_column or (is_item and indent == key_column)):
            if is_item and not _HEADING.fullmatch(text, start, end):
                yield (command := (start, end))
        elif key := _COMMAND_KEY.match(text, start, end):
            key_column = key.start(1) - line.start()
            if not in_braces:
                yield (command := (key.end(), end))
        else:
            key_column = None
            if _ENV_ENTRY.match(text, start, end):
                yield start, end
        # Inside `{...}` the rest of a line may hold further keys.
        in_braces = line[0].rstrip().endswith((",", "{"))
    if command:
        yield from _continuation(text, command, len(text))


def _continuation(text: str, first_line: tuple[int, int], end: int) -> Iterator[tuple[int, int]]:
    if _COLON.search(text, first_line[1], end):
        for pattern in _PLAINLY_SHELL:
            yield from (
                found.span() for found in re.compile(pattern).finditer(text, first_line[0], end)
            )


def _unused_character(text: str) -> str | None:
    used = {
        int(found[1], 16) if found[1] else ord(found[0]) for found in _PRIVATE_USE.finditer(text)
    }
    return next((chr(code) for code in range(0xE000, 0xF900) if code not in used), None)
