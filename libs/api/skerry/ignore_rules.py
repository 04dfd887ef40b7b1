"""Reading and applying the rules of .gitignore and .skerryignore files.

Like git, this matches bytes (held as Latin-1 text), and judges one entry at a time: a rule about
a folder says nothing of what is in it. pathspec translates the globs.
"""

import codecs
import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

# Ends each glob and each path, since pathspec's expressions also match all below a match.
_END = "/\0"
_TRAILING_SPACES = re.compile(r"((?:\\.|[^\\])*?) *", re.DOTALL)
_ESCAPE_OR_SET = re.compile(r"\\.|\[([!^]?+)(\]?+(?:\[:[a-z]+:\]|\\.|[^\]])*+)\]|\[", re.DOTALL)
_SET_MEMBER = re.compile(r"\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": " \t",
    "cntrl": "\x01-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": "!-/:-@[-`{-~",
    "space": " \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
# A set holds a byte as this plus its value, where nothing has a meaning to pathspec or to `re`.
_PLAIN = 0x100
_PLAIN_BYTE = re.compile("[\u0100-\u01ff]")


class Rule(NamedTuple):
    expression: re.Pattern[str]
    ignores: bool
    only_folders: bool
    # Whether it is about the path from the file's folder, or about a name at any depth.
    is_anchored: bool


class IgnoreFile:
    """The rules of one folder. Paths use `/`, and `folder` is empty or ends in one."""

    def __init__(self, folder: str, rules: Sequence[Rule]) -> None:
        self.folder = folder
        self.rules = rules
        self._any_name = _any_of(rule for rule in rules if not rule.is_anchored)
        self._any_path = _any_of(rule for rule in rules if rule.is_anchored)

    def matching(self, path: str, is_folder: bool) -> list[Rule]:
        """The rules about an entry below the folder. The last one decides."""
        below = os.fsencode(path[len(self.folder) :]).decode("latin-1")
        name, below = below.rpartition("/")[2] + _END, below + _END
        if not (self._any_name.match(name) or self._any_path.match(below)):
            return []
        return [
            rule
            for rule in self.rules
            if (is_folder or not rule.only_folders)
            and rule.expression.match(below if rule.is_anchored else name)
        ]


def verdict(files: Sequence[IgnoreFile], path: str, is_folder: bool) -> bool | None:
    """Whether the entry is ignored, or None if no rule is about it. Later files are stronger."""
    for file in reversed(files):
        if rules := file.matching(path, is_folder):
            return rules[-1].ignores
    return None


def sparing(files: Sequence[IgnoreFile], folder: str) -> list[IgnoreFile]:
    """The files of a folder's parents, less the rules that would leave nothing of it."""
    steps = folder.split("/")
    lineage = ["/".join(steps[:count]) for count in range(1, len(steps) + 1)]
    is_ignored = any(
        verdict([file for file in files if path.startswith(file.folder)], path, is_folder=True)
        for path in lineage
    )
    spared = []
    for file in files:
        # A rule that matches so odd a name, such as `data/*`, matches every name.
        sweeping = set(file.matching(f"{folder}/\x01\x02\x03", is_folder=False))
        if not is_ignored:
            # `*` with `!*/` and `!*.py` selects files everywhere, and is not about this folder.
            sweeping -= set(file.matching(folder, is_folder=True))
        rules = [rule for rule in file.rules if not (rule.ignores and rule in sweeping)]
        spared.append(IgnoreFile(file.folder, rules))
    return spared


def parse(content: bytes) -> list[Rule]:
    # PowerShell's `>` writes UTF-16.
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    lines = content.removeprefix(codecs.BOM_UTF8).splitlines()
    return [rule for line in lines if (rule := _parse_line(line.decode("latin-1")))]


def _parse_line(line: str) -> Rule | None:
    """None for a comment, and for a malformed rule, which in git matches nothing."""
    trimmed = _TRAILING_SPACES.fullmatch(line)
    if trimmed is None or line.startswith("#"):
        return None
    body = trimmed[1].removeprefix("!")
    glob = body.removesuffix("/")
    steps = _ESCAPE_OR_SET.sub(_spell_out_set, glob.removeprefix("/")).split("/")
    if not all(steps):
        return None
    steps = ["**" if len(step) > 1 and not step.strip("*") else step for step in steps]
    if steps[-1] == "**":
        steps.append("*")
    try:
        source, _ = GitIgnoreBasicPattern.pattern_to_regex("/" + "/".join(steps) + _END)
        if source is None:
            return None
        source = _PLAIN_BYTE.sub(lambda byte: f"\\x{ord(byte[0]) - _PLAIN:02x}", source)
        expression = re.compile(source, re.DOTALL)
    except (ValueError, re.error):
        return None
    return Rule(expression, not line.startswith("!"), body.endswith("/"), "/" in glob)


def _spell_out_set(match: re.Match[str]) -> str:
    """List the bytes of `[...]`: pathspec knows no classes or escapes there, and lets in `/`."""
    if match[0].startswith("\\"):
        return "/" if match[0] == "\\/" else match[0]
    # A set that is never closed matches nothing.
    members = _members(match[2] or "")
    if match[1]:
        members = set(range(256)) - members
    # No name has a NUL, so that keeps an empty set well-formed.
    return f"[{''.join(chr(_PLAIN + byte) for byte in sorted(members - {ord('/')} or {0}))}]"


def _members(text: str) -> set[int]:
    members: set[int] = set()
    for name, first, last in _SET_MEMBER.findall(text):
        if name:
            members |= _members(_CLASSES.get(name, ""))
        else:
            members |= {ord(first), *range(ord(first), ord(last or first) + 1)}
    return members


def _any_of(rules: Iterable[Rule]) -> re.Pattern[str]:
    return re.compile("|".join(rule.expression.pattern for rule in rules) or "(?!)", re.DOTALL)
