from pytest import approx

from skerry_runs.pacing import Pacing


def test_only_a_large_run_rests_between_passes_and_not_for_long():
    pacing = Pacing()

    pacing.note_pass("small", 20, now=10)
    pacing.note_pass("large", 5000, now=10)

    assert pacing.resting(10) == approx({"large": 0.75})
    assert pacing.resting(10.5) == approx({"large": 0.25})
    assert pacing.resting(10.8) == {}
