"""Finds where marks stand in a shell script: in which quotes, word and command.

The script is followed only through constructs that every shell reads alike, and no further.
"""

import re
from dataclasses import dataclass, field
from typing import Final, NamedTuple

MARK: Final = "\0"
HERE_DOCUMENT: Final = r"""<<(?P<tabs>-?)[ \t]*(?P<q>['"]?)(?P<end>[\w.-]+)(?P=q)(?=[\s;&|<>)])"""

# Complete constructs that hide no quote, so that the shell is afterwards where it was before.
_CLOSED: Final = r"""
    \\. | `[^`\\'"]*` | \$\{[^{}`\\'"(]*\} | \$\(\([^()`\\'"]*\)\) | \$\$
"""
_IN_DOUBLE_QUOTES: Final = rf"""(?xs)
    {_CLOSED} | (?P<lost>[`\\]|\$[{{\[\0]|\$\(\() | (?P<open>\$\() | (?P<unquote>") | (?P<mark>\0)
    | .
"""
_UNQUOTED: Final = rf"""(?xs)
    (?P<joint>\\\n) | (?P<space>[ \t]+ | (?<![^\s;&|(])\#[^\n]* | [12]?>&[12-](?=[\s;&|)]))
    | {_CLOSED} | (?P<single>'[^']*') | \$'(?:[^'\\]|\\[^'])*' | \(\([^()`\\'"]*\)\)
    | \[\[\ (?:[^\]`\\'"(\n]|"[^"`\\(]*")*\ \]\] | (?<=\w)\[[^\]`\\'"()\s]*\] | {HERE_DOCUMENT}
    | (?P<lost>[`\\']|\$[{{\['\0]|\$?\(\(|\[\[|<<(?!<)|(?<=\w)\[|(?<=\))\#|>&\s*["']?\0)
    | (?P<quote>") | (?P<open>[$<>]?\() | (?P<close>\)) | (?P<mark>\0)
    | (?P<redirect>(?:(?<!\S)[0-9]|&)?(?:<<<|>[>|&]?|<[&>]?))
    | (?P<next>\|\||[;&\n]) | (?P<pipe>\|&?) | (?P<case>\bcase\b) | .
"""


@dataclass(eq=False)
class Command:
    """A simple command. A bracketed part of a word is another command, whose `outer` this is."""

    outer: "Word | None" = None
    words: list["Word"] = field(default_factory=list)
    piped_to: "Command | None" = None


@dataclass(eq=False)
class Word:
    command: Command
    redirect: str  # The operator whose target this is, if any.
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Spot(NamedTuple):
    word: Word
    quote: str


class Script:
    """`spots` lacks any mark that is in a construct which is not followed, or after one."""

    def __init__(self, text: str) -> None:
        self.spots: list[Spot] = []
        self.commands = [Command()]
        self._command = self.commands[0]
        self._word: Word | None = None
        self._redirect = ""
        self._quoted = False
        self._brackets: list[tuple[Word, bool]] = []
        self.is_understood = self._follow(f"{text}\n")

    def _follow(self, text: str) -> bool:
        unquoted, quoted = re.compile(_UNQUOTED), re.compile(_IN_DOUBLE_QUOTES)
        bodies: list[re.Match[str]] = []
        position = 0
        while position < len(text):
            token = (quoted if self._quoted else unquoted).match(text, position)
            assert token is not None  # Both patterns end with `.`.
            kind, position = token.lastgroup, token.end()
            # In brackets, the `)` of a `case` pattern would be taken for their end.
            if kind == "lost" or (kind == "case" and self._brackets):
                return False
            if kind == "end":
                bodies.append(token)
            else:
                self._take(kind, token[0])
            while bodies and kind == "next" and token[0] == "\n":
                if self._brackets or (position := _after_body(text, position, bodies.pop(0))) < 0:
                    return False
            if kind not in ("mark", "single") and text.find(MARK, token.start(), position) >= 0:
                return False
        return not (self._quoted or self._brackets)

    def _take(self, kind: str | None, text: str) -> None:
        if kind in ("space", "redirect"):
            self._word = None
            self._redirect = text if kind == "redirect" else self._redirect
        elif kind == "close" and self._brackets:
            self._word, self._quoted = self._brackets.pop()
            self._command = self._word.command
            self._word.pieces.append(text)
        elif kind in ("next", "pipe", "close"):
            if (ended := self._command).words:
                self._begin(ended.outer)
                ended.piped_to = self._command if kind == "pipe" else None
        elif kind != "joint":
            self._extend_word(kind, text)

    def _extend_word(self, kind: str | None, text: str) -> None:
        if self._word is None:
            self._word, self._redirect = Word(self._command, self._redirect), ""
            self._command.words.append(self._word)
        self._word.pieces.append(text)
        if kind in ("quote", "unquote"):
            self._quoted = kind == "quote"
        elif kind == "single":
            self.spots += [Spot(self._word, "'")] * text.count(MARK)
        elif kind == "mark":
            self.spots.append(Spot(self._word, '"' if self._quoted else ""))
        elif kind == "open":
            self._brackets.append((self._word, self._quoted))
            self._begin(self._word)

    def _begin(self, outer: Word | None) -> None:
        self._command, self._word, self._redirect, self._quoted = Command(outer), None, "", False
        self.commands.append(self._command)


def _after_body(text: str, start: int, operator: re.Match[str]) -> int:
    """Where the here-document that starts at `start` is over, or -1 if it is not."""
    indent = r"\t*" if operator["tabs"] else ""
    end = re.compile(rf"^{indent}{re.escape(operator['end'])}\n", re.MULTILINE).search(text, start)
    if end is None or text.endswith("\\\n", start, end.start()):
        return -1
    return end.end()
