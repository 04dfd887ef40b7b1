"""Letting news of a large run pile up, since steering it reads every one of its jobs."""

from typing import Final

# A few times what a job adds to a pass, so that the passes take a small part of a core.
REST_SECONDS_PER_JOB: Final = 0.00015
FEWEST_JOBS: Final = 100


class Pacing:
    """Times are monotonic, so that a clock that is set back holds no run up."""

    def __init__(self) -> None:
        self._ends: dict[str, float] = {}

    def note_pass(self, run_id: str, job_count: int, now: float) -> None:
        if job_count >= FEWEST_JOBS:
            self._ends[run_id] = now + job_count * REST_SECONDS_PER_JOB

    def resting(self, now: float) -> dict[str, float]:
        """How many seconds each run that is to be left alone has left."""
        self._ends = {run_id: end for run_id, end in self._ends.items() if end > now}
        return {run_id: end - now for run_id, end in self._ends.items()}
