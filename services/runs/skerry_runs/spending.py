"""Ending a run at the moment that it has cost its `max_cost`."""

from dataclasses import replace
from datetime import datetime

from skerry.fleets.v1.internal_pb2 import Grant
from skerry.money import parse_usd
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis.charging import MICROS_PER_HOUR, MICROSECOND, WHOLE_PPB
from skerry_chassis.times import EPOCH
from skerry_runs.crew import Crew, cost_of
from skerry_runs.model import NEVER, Reason, Status, Task
from skerry_runs.progress import AT_MAX_COST


def enforce(crew: Crew, spec: RunSpec) -> None:
    """Each runner gets the deadline too, so that it holds while the control plane is down."""
    if crew.run.outcome or not (
        spec.max_cost_usd or any(_may_have_a_limit(crew, task) for task in crew)
    ):
        return
    deadline = _deadline(crew, parse_usd(spec.max_cost_usd)) if spec.max_cost_usd else NEVER
    was_reached = any(task.attempt.reason is Reason.MAX_COST for task in crew)
    # Until a host has answered, what it costs is not settled. Its runner keeps the limit.
    holding = {task.attempt.status for task in crew if _is_accruing(task)}
    is_settled = holding != {Status.PROVISIONING}
    if was_reached or (is_settled and deadline < NEVER and crew.is_due(deadline)):
        crew.stop_all(Reason.MAX_COST)
        crew.end(Status.STOPPED, AT_MAX_COST)
        return
    for task in crew:
        if _is_accruing(task):
            crew.put(replace(task, attempt=replace(task.attempt, deadline=deadline)))


def _is_accruing(task: Task) -> bool:
    return task.attempt.is_active and task.attempt.start_time is not None


def _may_have_a_limit(crew: Crew, task: Task) -> bool:
    """One that was removed in place must be lifted, and an earlier revision still states it."""
    attempt = task.attempt
    is_starting_as_old = (
        attempt.status is Status.PROVISIONING and attempt.revision != crew.run.revision
    )
    return is_starting_as_old or attempt.deadline not in (None, NEVER)


def _deadline(crew: Crew, limit: int) -> datetime:
    """It does not depend on the time now, so it moves only when an attempt comes or goes."""
    left = limit - sum(task.job.spent_nanos + cost_of(task.attempt) for task in crew)
    accruing = [
        (grant.rate_nanos * grant.share_ppb, (task.attempt.start_time - EPOCH) // MICROSECOND)
        for task in crew
        if task.attempt.is_active and task.attempt.start_time
        for grant in [Grant.FromString(task.attempt.packed_grant)]
    ]
    if not (burn := sum(rate for rate, _ in accruing)):
        return NEVER if left > 0 or _has_succeeded(crew) else crew.now
    micros = (left * WHOLE_PPB * MICROS_PER_HOUR + sum(rate * at for rate, at in accruing)) // burn
    return EPOCH + min(micros, (NEVER - EPOCH) // MICROSECOND) * MICROSECOND


def _has_succeeded(crew: Crew) -> bool:
    """Work that was done as its money ran out is done. A schedule ends before it starts again."""
    return crew.tally is not None and all(task.job.status is Status.DONE for task in crew)
