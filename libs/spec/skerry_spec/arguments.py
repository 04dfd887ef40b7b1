"""Puts command-line arguments into a shell command so that they stay text.

How to quote depends on where the shell is at that point. The command is followed only through
constructs that every shell reads alike; after any other, arguments that need quoting are refused.
"""

import re
import shlex
from collections.abc import Sequence
from typing import Final

_HERE_DOCUMENT: Final = r"""<<(?P<tabs>-?)[ \t]*(?P<q>['"]?)(?P<end>[\w.-]+)(?P=q)(?=[\s;&|<>)])"""
# Complete constructs that hide no quote, so that the shell is afterwards where it was before.
_CLOSED: Final = r"""
    \\. | `[^`\\'"]*` | \$\{[^{}`\\'"(]*\} | \$\(\([^()`\\'"]*\)\) | \$\$
"""
_IN_DOUBLE_QUOTES: Final = re.compile(
    rf"""{_CLOSED} | (?P<lost>[`\\]|\$\{{|\$\[|\$\(\() | (?P<open>\$\() | (?P<close>") | .""",
    re.VERBOSE | re.DOTALL,
)
_UNQUOTED: Final = re.compile(
    rf"""
    {_CLOSED} | '[^']*' | \$'(?:[^'\\]|\\[^'])*' | <<< | \(\([^()`\\'"]*\)\)
    | \[\[\ (?:[^\]`\\'"(\n]|"[^"`\\(]*")*\ \]\] | (?<=\w)\[[^\]`\\'"()\s]*\]
    | (?<![^\s;&|(])\#[^\n]*(?=\n) | {_HERE_DOCUMENT}
    | (?P<lost>[`\\]|\$[{{\[']|\$?\(\(|\[\[|<<|(?<=\w)\[|(?<![^\s;&|()])\#|>&\s*["']?\Z)
    | (?P<single>') | (?P<open>"|\$?\() | (?P<close>\)) | (?P<next>[;&|\n]) | (?P<case>\bcase\b) | .
    """,
    re.VERBOSE | re.DOTALL,
)
# These read their arguments as code, whatever the quoting: `eval`, `ssh host`, `bash -c "…`.
_INTERPRETER: Final = re.compile(r"(?:^|[\s(])(?:eval|ssh|trap|watch|let)\s")
_SCRIPT_OPTION: Final = re.compile(r"\s-[a-z]*c\s+$")

_REFUSAL: Final = (
    "`${{ run.args }}` stands where the arguments could be run as code, such as in a "
    "here-document, backquotes, `eval` or the script of `sh -c`; "
    "put it among a command's own words, as in `python train.py ${{ run.args }}`"
)


def arguments_after(command: str, args: Sequence[str]) -> str:
    """The text for `args` where `command` ends. Raises ValueError if no text is safe there.

    Outside quotes each argument is a word. Inside, they are joined by spaces, like `"$*"`.
    """
    words = shlex.join(args)
    if not args or (words == " ".join(args) and "<<" not in command):
        return words
    quote = _open_quote(command)
    if quote is not None:
        return f"{quote}{shlex.quote(' '.join(args))}{quote}" if quote else words
    ends = {found["end"] for found in re.finditer(_HERE_DOCUMENT, command)}
    if words == " ".join(args) and words not in ends:
        return words
    raise ValueError(_REFUSAL)


def _open_quote(text: str) -> str | None:
    """The quote that is open where `text` ends, "" for none, or None if that place is unsafe."""
    opened: list[tuple[str, int, int]] = []  # Each with where it and its command start.
    bodies: list[re.Match[str]] = []
    position = command = 0
    while position < len(text):
        quoted = bool(opened) and opened[-1][0] == '"'
        token = (_IN_DOUBLE_QUOTES if quoted else _UNQUOTED).match(text, position)
        assert token is not None  # Both patterns end with `.`.
        kind, position = token.lastgroup, token.end()
        # In brackets, the `)` of a `case` pattern would be taken for their end.
        if kind == "lost" or (kind == "case" and opened):
            return None
        if kind in ("open", "single"):
            opened.append((token[0], token.start(), command))
            if kind == "single":
                break
        elif kind == "close" and opened:
            command = opened.pop()[2]
        elif kind == "end":
            bodies.append(token)
        elif kind == "next":
            while bodies and token[0] == "\n":
                if opened or (position := _after_body(text, position, bodies.pop(0))) < 0:
                    return None
            command = position
    starts = [command, *(start for _, _, start in opened)]
    scripts = (text[start:at] for _, at, start in opened)
    if _INTERPRETER.search(text[min(starts) :]) or any(map(_SCRIPT_OPTION.search, scripts)):
        return None
    if _SCRIPT_OPTION.search(text[command:]):
        return None
    return opened[-1][0] if opened and opened[-1][0] in "'\"" else ""


def _after_body(text: str, start: int, operator: re.Match[str]) -> int:
    """Where the here-document that starts at `start` is over, or -1 if it is not."""
    indent = r"\t*" if operator["tabs"] else ""
    end = re.compile(rf"^{indent}{re.escape(operator['end'])}\n", re.MULTILINE).search(text, start)
    if end is None or text.endswith("\\\n", start, end.start()):
        return -1
    return end.end()
