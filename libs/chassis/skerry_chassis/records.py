"""Making frozen dataclasses quickly. Their own `__init__` makes a call for each field.

These are for plain records, with no slots and no `__post_init__`.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")


def from_row(kind: type[T], row: Iterable[Any]) -> T:
    """The row has a value for each field, in their order."""
    names = kind.__dataclass_fields__  # type: ignore[attr-defined]
    return _made(kind, dict(zip(names, row, strict=True)))


def _made(kind: type[T], values: dict[str, Any]) -> T:
    record = object.__new__(kind)
    object.__setattr__(record, "__dict__", values)
    return record


if TYPE_CHECKING:  # So that the names and types of the changes are checked.
    from dataclasses import replace

    amended = replace
else:

    def amended(record, /, **changes):
        return _made(type(record), record.__dict__ | changes)
