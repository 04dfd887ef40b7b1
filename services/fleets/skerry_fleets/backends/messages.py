"""A provider's words, made fit to show."""

import re

MAX_MESSAGE_CHARACTERS = 500

_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def showable(text: str) -> str:
    """Its end, which is where a program says why it failed, on one line."""
    line = _one_line(text)
    return line if len(line) <= MAX_MESSAGE_CHARACTERS else f"…{line[-MAX_MESSAGE_CHARACTERS:]}"


def sentence(said: object, longest: int = 200) -> str:
    """Its start, which is where an API says why it failed."""
    line = _one_line(str(said)).rstrip(".")
    return f"{line}." if len(line) <= longest else f"{line[:longest]}…"


def missing_extra(extra: str, package: str) -> str:
    return (
        f"This backend needs {package}, which is not installed. Run `pip install '.[{extra}]'` in "
        "Skerry's source, and restart the server."
    )


def _one_line(text: str) -> str:
    plain = "".join(c if c.isprintable() else " " for c in _TERMINAL_CODE.sub("", text))
    return " ".join(plain.split())
