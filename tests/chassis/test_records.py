import dataclasses

import pytest

from skerry_chassis.records import amended, from_row


@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    y: int = 0


def test_a_quick_record_is_like_any_other():
    first = from_row(Point, [1, 2])

    moved = amended(first, y=5)

    assert (first, moved, hash(moved)) == (Point(1, 2), Point(1, 5), hash(Point(1, 5)))
    with pytest.raises(dataclasses.FrozenInstanceError):
        moved.x = 3


def test_a_row_of_another_width_is_refused():
    with pytest.raises(ValueError, match="shorter"):
        from_row(Point, [1])
