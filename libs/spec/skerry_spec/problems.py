"""What is wrong with a spec, and how users' text appears in the messages."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final, NoReturn

MAX_PROBLEMS: Final = 50
_MAX_QUOTED: Final = 60
_INSIDE_SENSITIVE: Final = re.compile(
    r"(?:^|\.)env[.\[]|\.(?:username|password|body|value|private)(?:$|[.\[])"
)
_KEY_BEFORE_VALUE: Final = re.compile(r"([^=: ]*[=: ]).+", re.DOTALL)


@dataclass(frozen=True)
class Problem:
    """One mistake. `field` is a path such as `commands[2]`, or empty for the file as a whole."""

    field: str
    message: str
    source: str = ""
    line: int | None = None

    def __str__(self) -> str:
        place = _escape(self.source)
        if self.line is not None:
            place = f"{place}:{self.line}" if place else f"line {self.line}"
        return ": ".join(part for part in (place, self.field, self.message) if part)


class SpecError(Exception):
    """A file or a spec was refused, for each of `problems`."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Report:
    """Collects one source's problems, and stops the work when there are too many to read."""

    def __init__(self, source: str = "") -> None:
        self.source = source
        self._problems: list[Problem] = []

    @property
    def is_empty(self) -> bool:
        return not self._problems

    def add(self, field: str, message: str, line: int | None = None) -> None:
        self.include(Problem(field, message, self.source, line))

    def include(self, problem: Problem) -> None:
        # A flag is wrong only once, however many documents it changes.
        if problem.line is None and problem in self._problems:
            return
        if len(self._problems) == MAX_PROBLEMS:
            more = f"there are more than {MAX_PROBLEMS} problems; fix these to see the rest"
            last = Problem("", more, self.source, problem.line)
            raise SpecError([*self._in_order(), last]) from None
        self._problems.append(problem)

    def abort(self, field: str, message: str, line: int | None = None) -> NoReturn:
        """Add a problem that leaves nothing more to read."""
        self.add(field, message, line)
        raise SpecError(self._in_order()) from None

    def raise_if_any(self) -> None:
        if self._problems:
            raise SpecError(self._in_order())

    def _in_order(self) -> list[Problem]:
        return sorted(self._problems, key=lambda problem: problem.line or 0)


def quote(text: str) -> str:
    """A user's text, made short and safe to print."""
    return f"`{_escape(_shorten(text))}`" if text else "an empty value"


def key_path(parent: str, key: str) -> str:
    """The path of `key` in the mapping at `parent`, without anything that may be sensitive."""
    if _INSIDE_SENSITIVE.search(parent):
        return parent
    if not (key.isidentifier() and key.isascii() and len(key) <= _MAX_QUOTED):
        # A mistyped `TOKEN=value` or `TOKEN:value` can end up as a key.
        if mistyped := _KEY_BEFORE_VALUE.fullmatch(key):
            key = f"{mistyped[1]}..."
        key = _escape(_shorten(key)) or '""'
    return f"{parent}.{key}" if parent else key


def _shorten(text: str) -> str:
    return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}..."


def _escape(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
