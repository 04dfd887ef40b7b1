"""The nodes of one round: when each may begin, when all must end, and their one outcome."""

from collections.abc import Sequence
from datetime import datetime

from skerry.runs.v1 import spec_pb2 as specs
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_runs.model import Reason, Status, Task


def may_begin(spec: RunSpec, tasks: Sequence[Task]) -> list[Task]:
    """`tasks` are by node. None may until all have their image and inputs."""
    if not all(task.attempt.at_gate for task in tasks):
        return []
    first = {
        specs.STARTUP_ORDER_MASTER_FIRST: tasks[:1],
        specs.STARTUP_ORDER_WORKERS_FIRST: tasks[1:],
    }.get(spec.startup_order, ())
    have_begun = all(task.attempt.process_start_time for task in first)
    return [task for task in (tasks if have_begun else first) if not task.attempt.released]


def is_decided(spec: RunSpec, tasks: Sequence[Task]) -> bool:
    """Whether those that still run are to be stopped."""
    ended = [task.attempt for task in tasks if not task.attempt.is_active]
    return _master_is_done(spec, tasks) or any(one.status is not Status.DONE for one in ended)


def deciding(spec: RunSpec, tasks: Sequence[Task]) -> Task:
    """The node whose end is that of the round. The order in which we heard does not matter."""
    troubled = [
        task
        for task in tasks
        if task.attempt.status is not Status.DONE and task.attempt.reason is not Reason.RUN_ENDED
    ]
    if _master_is_done(spec, tasks):  # Workers often crash when their master has left.
        troubled = [task for task in troubled if _end(task) < _end(tasks[0])]
    # A limit, or the loss of a host, makes the other nodes fail before we hear of it.
    return min(
        troubled,
        key=lambda task: (
            task.attempt.status is not Status.STOPPED,
            task.attempt.reason is not Reason.INTERRUPTED,
            _end(task),
        ),
        default=tasks[0],
    )


def _master_is_done(spec: RunSpec, tasks: Sequence[Task]) -> bool:
    is_enough = spec.stop_criteria == specs.STOP_CRITERIA_MASTER_DONE
    return is_enough and tasks[0].attempt.status is Status.DONE


def _end(task: Task) -> datetime:
    return task.attempt.end_time or task.attempt.create_time
