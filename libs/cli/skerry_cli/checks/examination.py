"""Running checks side by side, each after those that it needs, and none for long."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto

DETAILS_SHOWN = 10


class Verdict(StrEnum):
    OK = auto()
    WARNING = auto()
    FAILED = auto()
    SKIPPED = auto()


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    message: str
    remedy: str = ""
    details: Sequence[str] = ()


@dataclass(frozen=True)
class Check:
    name: str
    look: Callable[[], Finding]
    needs: str | None = None  # It is skipped if that one fails, or was skipped for a failure.
    if_silent: str = "Look at the load of this machine, and try a longer --timeout."


def ok(message: str) -> Finding:
    return Finding(Verdict.OK, message)


def skipped(message: str) -> Finding:
    return Finding(Verdict.SKIPPED, message)


def warning(message: str, remedy: str, details: Iterable[str] = ()) -> Finding:
    return Finding(Verdict.WARNING, message, remedy, list(details))


def failed(message: str, remedy: str, details: Iterable[str] = ()) -> Finding:
    return Finding(Verdict.FAILED, message, remedy, list(details))


def failed_with(error: Exception, remedy: str) -> Finding:
    """Skerry's errors have a sentence for the cause, and then their own remedy."""
    cause, stop, rest = str(error).partition(". ")
    return failed(cause + stop.strip(), rest or remedy)


def examine(checks: Sequence[Check], seconds: float) -> dict[str, Finding]:
    found: dict[str, Finding] = {}
    blamed: dict[str, str] = {}  # For each check that holds others up, the failure behind that.
    while due := [c for c in checks if c.name not in found and c.needs in (None, *found)]:
        for check in due:
            if check.needs in blamed:
                blamed[check.name] = blamed[check.needs]
                found[check.name] = skipped(f"Needs `{blamed[check.name]}`, which failed.")
        found |= _look([check for check in due if check.name not in found], seconds)
        blamed |= {c.name: c.name for c in due if found[c.name].verdict is Verdict.FAILED}
    return {check.name: found[check.name] for check in checks}


def _look(checks: Sequence[Check], seconds: float) -> dict[str, Finding]:
    answers: dict[str, Finding] = {}

    def look(check: Check) -> None:
        try:
            answers[check.name] = _shortened(check.look())
        except Exception as error:  # One that breaks must not hide the others.
            remedy = "Put that right, and run `skerry doctor` again."
            answers[check.name] = failed(f"It could not be checked: {error}", remedy)

    # Daemons, so that one stuck on a dead mount does not keep the command from ending.
    threads = [threading.Thread(target=look, args=[check], daemon=True) for check in checks]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    silence = f"There was no answer within {seconds:g} s."
    return {one.name: answers.get(one.name) or failed(silence, one.if_silent) for one in checks}


def _shortened(finding: Finding) -> Finding:
    if (more := len(finding.details) - DETAILS_SHOWN) <= 0:
        return finding
    return replace(finding, details=[*finding.details[:DETAILS_SHOWN], f"... and {more:,} more"])
