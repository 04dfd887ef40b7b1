import statistics
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    work: str
    value: float
    unit: str
    target: float
    note: str = ""
    at_least: bool = False
    # For a target that is known to be missed: the figure beyond which it has slipped further.
    tolerated: float = 0

    @property
    def fails(self):
        return self._is_beyond(self.tolerated or self.target)

    @property
    def missed(self):
        return self._is_beyond(self.target)

    def _is_beyond(self, limit):
        return self.value < limit if self.at_least else self.value > limit

    def __str__(self):
        measured = f"{self.value:{',.0f' if self.value >= 1000 else '.3g'}} {self.unit}"
        target = f"{'>=' if self.at_least else '<='} {self.target:g} {self.unit}"
        verdict = "MISSED" if self.missed else "met"
        return f"{self.work:<48}{measured:>12}{target:>12}  {verdict:<7} {self.note}"


def median_of(work, samples, unit, target, at_least=False, tolerated=0):
    note = f"median of {len(samples)}, from {min(samples):.3g} to {max(samples):.3g}"
    return Figure(work, statistics.median(samples), unit, target, note, at_least, tolerated)


def seconds_for(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began
