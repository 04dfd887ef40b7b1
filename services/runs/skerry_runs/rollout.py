"""How many of a service's replicas to start and to stop, within its surge and its ready floor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from skerry.runs.v1.spec_pb2 import ReplicaAllowance, Rollout
from skerry_runs.victims import Cut, Replica

DEFAULT_SURGE: Final = ReplicaAllowance(percent=25)


@dataclass(frozen=True)
class Goal:
    revision: int
    count: int
    surge: int
    unavailable: int
    fallback: int | None = None  # The last revision that worked.

    @property
    def ready_floor(self) -> int:
        return max(0, self.count - self.unavailable)


@dataclass(frozen=True)
class Step:
    starts: int
    cuts: Sequence[Cut]


def goal_of(revision: int, count: int, settings: Rollout, fallback: int | None = None) -> Goal:
    extra = settings.max_surge if settings.HasField("max_surge") else DEFAULT_SURGE
    surge = extra.count or -(-count * extra.percent // 100)
    unavailable = settings.max_unavailable.count or count * settings.max_unavailable.percent // 100
    # A percentage may be rounded down to nothing, and then no replica could ever be replaced.
    return Goal(revision, count, surge, unavailable if surge else max(1, unavailable), fallback)


def plan(goal: Goal, replicas: Sequence[Replica]) -> Step:
    new = [one for one in replicas if not one.leaving and one.revision == goal.revision]
    old = [one for one in replicas if not one.leaving and one.revision != goal.revision]
    starts = goal.count - len(new)
    if any(one.revision != goal.revision for one in replicas):
        # One that is leaving still holds its GPUs, so it uses up surge.
        starts = min(starts, goal.count + goal.surge - len(replicas))
    lacking = max(0, goal.ready_floor - sum(one.ready for one in new))
    # One that has worked may recover, and serve if the rollout fails. But it keeps no room from us.
    spared = None if any(one.lacks_room for one in new) else goal.fallback
    useful = [one for one in old if one.ready or one.revision == spared]
    useless = [one for one in old if not one.ready and one.revision != spared]
    cuts = [
        Cut(useless, len(useless)),
        Cut(useful, len(useful) - lacking),
        Cut(new, len(new) - goal.count),
    ]
    return Step(max(0, starts), [cut for cut in cuts if cut.count > 0])
