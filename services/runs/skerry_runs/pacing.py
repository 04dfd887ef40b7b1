"""Letting news of a large run pile up, since steering it reads every one of its jobs."""

from datetime import datetime, timedelta
from typing import Final

# A few times what a job adds to a pass, so that the passes take a small part of a core.
REST_PER_JOB: Final = timedelta(microseconds=150)
SHORTEST_REST: Final = timedelta(milliseconds=15)


class Pacing:
    def __init__(self) -> None:
        self._ends: dict[str, datetime] = {}

    def note_pass(self, run_id: str, job_count: int, now: datetime) -> None:
        if (rest := job_count * REST_PER_JOB) >= SHORTEST_REST:
            self._ends[run_id] = now + rest

    def resting(self, now: datetime) -> dict[str, float]:
        """How many seconds each run that is to be left alone has left."""
        self._ends = {run_id: end for run_id, end in self._ends.items() if end > now}
        return {run_id: (end - now).total_seconds() for run_id, end in self._ends.items()}
