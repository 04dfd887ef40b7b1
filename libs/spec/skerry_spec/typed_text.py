"""Commands and env entries whose text YAML reads differently from the person who typed it."""

import re
from itertools import pairwise
from typing import Final

import yaml

from skerry_spec.nodes import rest_of_line, source_lines
from skerry_spec.syntax import CURLY_QUOTES

CURLY_IN_COMMAND: Final = (
    "the shell does not read curly quotes, which come from pasting; retype them as straight quotes"
)
CURLY_IN_ENV: Final = (
    "the value has curly quotes, which come from pasting, and arrives with them; remove them, "
    "or put straight quotes around the whole entry if they belong in it"
)

# An apostrophe within a word opens nothing.
_QUOTED: Final = r"""(?s)\\.|(?<=\w)['\u2019](?=\w)|'[^']*'|"(?:[^"\\]|\\.)*\""""


def command_text(node: yaml.ScalarNode) -> str:
    """The command, with the line break that YAML folds away after a closing `\\` put back."""
    check_whole(node)
    text = str(node.value)
    if "\\ " not in text or node.style in ("|", '"') or node.start_mark.line == node.end_mark.line:
        return text
    # These styles have no escapes, so the value has the same backslashes as its lines.
    lines = source_lines(node)[node.style == ">" :]
    parts, count = text.split("\\"), 0
    for line, following in pairwise(lines):
        count += line.count("\\")
        if (len(line) - len(line.rstrip("\\"))) % 2 and parts[count].startswith(" "):
            indent = len(following) - len(following.lstrip()) - node.start_mark.column
            parts[count] = "\n" + " " * (0 if node.style else indent) + parts[count][1:]
    return "\\".join(parts)


def check_whole(node: yaml.ScalarNode) -> None:
    """Raise ValueError if YAML ended an unquoted value between a quote and its closing one."""
    text = node.value
    if node.style or not ('"' in text or "'" in text):
        return
    rest = rest_of_line(node)
    if not rest.startswith(("#", ",")):
        return
    opened = re.search("['\"]", re.sub(_QUOTED, "", text))
    if opened and opened[0] in rest:
        cause = "` #` starts a YAML comment" if rest[0] == "#" else "`,` ends an item in brackets"
        raise ValueError(
            f"is cut short inside its quotes, because {cause}; "
            "put the whole value in the other kind of quotes, or in a `|` block"
        )


def has_curly_quotes(text: str) -> bool:
    """Whether there are any outside straight quotes."""
    return not text.isascii() and not set(CURLY_QUOTES).isdisjoint(re.sub(_QUOTED, "", text))
