"""Observing runs' ways to their starts: the end of each trace, and the time that it took."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Final

from skerry.runs.v1.spec_pb2 import RunType
from skerry_chassis import tracing
from skerry_chassis.metrics import WAIT_SECONDS, Meter
from skerry_chassis.times import utc_now
from skerry_runs.crew import Crew
from skerry_runs.model import Rollout, Status, Task

_TYPES: Final[dict[int, str]] = {
    number: name.removeprefix("RUN_TYPE_").lower() for name, number in RunType.items() if number
}
_SECONDS: Final = Meter(
    "skerry_submit_to_start_seconds",
    "From an attempt being queued to the news that its commands run.",
    ("type",),
    WAIT_SECONDS,
)


def traces_of(tasks: Iterable[Task]) -> tracing.Parents:
    return ((task.attempt.id, task.run.trace) for task in tasks)


def expect_starts() -> None:
    for name in _TYPES.values():
        _SECONDS.expect(name)


def has_just_started(before: Task, after: Task) -> bool:
    """One that is quick may have ended as well."""
    is_running = any(event.status is Status.RUNNING for event in after.events)
    return is_running and before.attempt.status is Status.PROVISIONING


def note_start(task: Task) -> None:
    attempt = task.attempt
    seconds = (utc_now() - attempt.create_time).total_seconds()
    _SECONDS.observe(seconds, _TYPES.get(task.run.type, "unknown"))
    where = {"skerry.fleet": attempt.fleet, "skerry.instance": attempt.instance}
    tracing.record(
        task.run.trace,
        "submit to start",
        attempt.create_time,
        {"skerry.item.id": attempt.id, **where},
    )


def end_trace_if_started(crew: Crew) -> None:
    """Or the retries and replicas of months to come would all be added to it."""
    if not crew.run.trace:
        return
    unstarted = [task.attempt for task in crew if not task.attempt.process_start_time]
    if crew.service:
        is_rolling = crew.service.rollout is Rollout.ROLLING
        has_started = not is_rolling and not any(one.is_active for one in unstarted)
    else:
        has_started = bool(crew.tasks) and not unstarted
    if has_started:
        crew.run = replace(crew.run, trace="")
