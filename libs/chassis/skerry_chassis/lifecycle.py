"""A lifecycle is one table of the transitions that are allowed."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Generic, TypeVar

S = TypeVar("S")


class IllegalTransition(Exception):
    """A decision tried a step that its table lacks. This is a bug, never outside input."""


@dataclass(frozen=True)
class Lifecycle(Generic[S]):
    subject: str
    next: Mapping[S, Set[S]]

    def step(self, current: S, to: S) -> S:
        if to != current and to not in self.next[current]:
            raise IllegalTransition(f"{self.subject} cannot go from {current} to {to}")
        return to
