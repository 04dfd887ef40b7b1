from datetime import UTC, datetime, timedelta

from skerry_runs.pacing import Pacing

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def test_only_a_large_run_rests_between_passes_and_not_for_long():
    pacing = Pacing()

    pacing.note_pass("small", 20, NOON)
    pacing.note_pass("large", 5000, NOON)

    assert pacing.resting(NOON) == {"large": 0.75}
    assert pacing.resting(NOON + timedelta(seconds=0.5)) == {"large": 0.25}
    assert pacing.resting(NOON + timedelta(seconds=0.75)) == {}
