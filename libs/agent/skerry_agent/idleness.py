"""Whether one of a job's GPUs has been idle for the whole of its window."""

from __future__ import annotations

from skerry_agent import scraping
from skerry_agent.protocol import GpuSample, Watch

# A longer gap between samples may have held work. A slow scrape delays the next sample.
_INTERVALS_IN_A_GAP = 2.5


class Idleness:
    def __init__(self, watch: Watch) -> None:
        self._percent, self._seconds = watch["idle_percent"], watch["idle_ms"] / 1000
        self._since: dict[str, float] = {}
        self._last_time = 0.0

    def verdict(self, gpus: list[GpuSample], now: float, interval: float) -> str:
        """Why the job is to end, if it is. What was not sampled is never idle."""
        longest = max(interval * _INTERVALS_IN_A_GAP, interval + scraping.SECONDS + 1)
        before = self._since if now - self._last_time <= longest else {}
        self._last_time = now
        self._since = {
            gpu["id"]: before.get(gpu["id"], now)
            for gpu in gpus
            if (percent := gpu["utilization_percent"]) is not None and percent < self._percent
        }
        for gpu_id, since in self._since.items():
            if now - since >= self._seconds:
                return (
                    f"Stopped because GPU {gpu_id} stayed below {self._percent}% for the "
                    "`time_window` of its `utilization_policy`."
                )
        return ""
