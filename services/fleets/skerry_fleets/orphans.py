"""Deciding what to do with machines that have this installation's tag and no live record."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Final

# A database restored from a backup has forgotten machines that are doing real work. These three
# give its operator time to notice.
GRACE: Final = timedelta(minutes=30)
REMOVED_PER_PASS: Final = 3
BETWEEN_PASSES: Final = timedelta(minutes=5)


@dataclass(frozen=True)
class Verdict:
    remove: list[str]
    # Every orphan, and the time from which its grace counts.
    watched: dict[str, datetime]


def judge(unknown: Set[str], watched: Mapping[str, datetime], now: datetime) -> Verdict:
    since = {id_: watched.get(id_, now) for id_ in unknown}
    due = sorted((id_ for id_ in since if now >= since[id_] + GRACE), key=lambda i: (since[i], i))
    if not (remove := due[:REMOVED_PER_PASS]):
        return Verdict([], since)
    postponed = {id_: max(time, now - GRACE + BETWEEN_PASSES) for id_, time in since.items()}
    # One that will not go joins the back of the line, so that it holds up no other.
    return Verdict(remove, postponed | dict.fromkeys(remove, now))
