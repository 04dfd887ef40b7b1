import statistics
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    work: str
    value: float
    unit: str
    at_most: float
    note: str = ""

    @property
    def missed(self):
        return self.value > self.at_most

    def __str__(self):
        measured, target = f"{self.value:.3g} {self.unit}", f"<= {self.at_most:g} {self.unit}"
        verdict = "MISSED" if self.missed else "met"
        return f"{self.work:<44}{measured:>12}{target:>12}  {verdict:<7} {self.note}"


def median_of(work, samples, unit, at_most):
    note = f"median of {len(samples)}, from {min(samples):.3g} to {max(samples):.3g}"
    return Figure(work, statistics.median(samples), unit, at_most, note)


def seconds_for(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began
