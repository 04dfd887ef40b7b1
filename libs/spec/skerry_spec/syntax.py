"""Names the cause of a YAML syntax error.

The parser's own wording is never passed on: it can include text from the file, which may be an env
value.
"""

import re
from typing import Final

import yaml

CURLY_QUOTES: Final = "\u2018\u2019\u201a\u201c\u201d\u201e"
ODD_SPACES: Final = "\u00a0\u2002\u2003\u2007\u2009\u200b\u202f\u3000"

CURLY: Final = (
    "YAML does not read curly quotes, which come from pasting; retype them as straight quotes, "
    "or put straight quotes around the value if they belong in it"
)
ODD_SPACE: Final = (
    "this line has a non-breaking or other special space, which comes from pasting; "
    "retype it as an ordinary space"
)
QUOTE_IT: Final = "put the whole value in single quotes"

_TAB: Final = "this line has a tab where YAML needs spaces; indent with spaces"
_INDENTATION: Final = "check that this line is indented like its neighbours"

# YAML's unprintable characters, and the invisible ones that it would take for line breaks.
_UNREADABLE: Final = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]"
)
_CAUSES_IN_LINE: Final = (
    (re.compile(r"^ *(?:- *)?\t"), _TAB),
    (re.compile(rf"^ *(?:-|[\w-]+:)?[{ODD_SPACES}]"), ODD_SPACE),
    (re.compile(rf"^ *(?:- +|[\w-]+: +)?[{CURLY_QUOTES}]"), CURLY),
    (re.compile(r"^(?:<{7}|={7}|>{7})"), "this is a merge conflict marker; resolve the conflict"),
    (re.compile(r"^ *```"), "this is a Markdown code fence; remove the line"),
)
# By a phrase of the parser's, each with whether the mistake is where the construct began.
_CAUSES_BY_PHRASE: Final = (
    (
        "escape",
        False,
        "a `\\` in double quotes starts an escape, and this is none; use single quotes",
    ),
    ("quoted scalar", True, "a quote opened here is never closed; add the closing quote"),
    ("simple key", True, "expected `key: value` or `- item`, with a space after the `:` or `-`"),
    ("flow sequence", True, f"the `[` here is not a well-formed list; close it, or {QUOTE_IT}"),
    ("flow mapping", True, f"the `{{` here is not a well-formed mapping; close it, or {QUOTE_IT}"),
    ("flow level", False, "brackets are nested too deeply; flatten them"),
    (r"'\\t'|tab character", False, _TAB),
    (
        "mapping values",
        False,
        f"unexpected `:`; {_INDENTATION} and that the line above has a space after its `:`, "
        f"or {QUOTE_IT} if it contains `: `",
    ),
    (
        "cannot start any token|alias|anchor|tag|block scalar",
        False,
        f"a value starts with a character that is special in YAML; {QUOTE_IT}",
    ),
)


def unreadable_character(text: str) -> tuple[int, str] | None:
    """The line and the message for the first character that YAML cannot hold."""
    found = _UNREADABLE.search(text)
    if found is None:
        return None
    return text.count("\n", 0, found.start()) + 1, (
        "this line has a control character or one that is not valid Unicode; remove it, "
        'or write it as an escape in double quotes, such as "\\e"'
    )


def explain(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    """The line of a syntax error, and its cause and remedy."""
    lines = text.rstrip("\n").split("\n")
    noticed = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    began = min(error.context_mark.line if error.context_mark else noticed, len(lines) - 1)
    wording = f"{error.context} {error.problem}"
    index, message = next(
        (
            (began if at_start else noticed, cause)
            for phrase, at_start, cause in _CAUSES_BY_PHRASE
            if re.search(phrase, wording)
        ),
        (noticed, f"{_INDENTATION}; if a value starts with a quote or a bracket, {QUOTE_IT}"),
    )
    # A line that is not quite `key: value` is only noticed at the next one's colon.
    for suspect in (index, index - 1) if index and "mapping values" in wording else (index,):
        for pattern, cause in _CAUSES_IN_LINE:
            if pattern.match(lines[suspect]):
                return suspect + 1, f"invalid YAML: {cause}"
    return index + 1, f"invalid YAML: {message}"
