from datetime import timedelta
from email.utils import format_datetime

import pytest

from skerry_chassis.times import utc_now
from skerry_fleets.backends.pacing import Pace, retry_after
from skerry_fleets.backends.protocol import NotYet


def test_a_burst_goes_at_once_and_the_rest_at_the_rate():
    now = [100.0]
    pace = Pace(per_second=2, burst=3, clock=lambda: now[0])
    assert [pace.reserve() for _ in range(5)] == [0, 0, 0, 0.5, 1]

    now[0] += 1000

    assert [pace.reserve() for _ in range(4)] == [0, 0, 0, 0.5]


def test_a_turn_that_is_too_far_off_is_not_taken():
    pace = Pace(per_second=0.1, clock=lambda: 0)
    assert [pace.reserve(), pace.reserve()] == [0, 10]

    for _ in range(2):
        with pytest.raises(NotYet) as refusal:
            pace.reserve()
        assert refusal.value.retry_after == timedelta(seconds=20)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        *[("7", 7), (" 1.5 ", 1.5), ("Wed, 21 Oct 2015 07:28:00 GMT", 0)],
        *[(one, None) for one in (None, "", "soon", "-1", "nan", "9" * 400)],
    ],
)
def test_retry_after(header, seconds):
    assert retry_after(header) == (seconds if seconds is None else timedelta(seconds=seconds))


def test_retry_after_a_date_to_come():
    assert retry_after(format_datetime(utc_now() + timedelta(days=2, hours=12))).days == 2
