from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skerry.fleets.v1.internal_pb2 import AllocationUpdate, Grant
from skerry.gateway.v1.internal_pb2 import AttemptReport, Exit, ExitCause
from skerry_chassis.times import to_timestamp
from skerry_runs import progress
from skerry_runs.model import (
    ATTEMPT,
    FINISHED,
    HOST_DEADLINES,
    NEVER,
    Attempt,
    Job,
    Queue,
    Reason,
    Run,
    Status,
    Task,
)

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
LATER, NOW = NOON + timedelta(minutes=1), NOON + timedelta(hours=1)
NEW = Task(
    Run("r", "main", "name", "admin", 1, 1, NOON), Job("j", "r", 1), Attempt("a", "j", "r", 1, NOON)
)


def update(**state):
    return lambda task: progress.allocation_changed(task, AllocationUpdate(**state), NOW)


def report(cause=None, code=None, began=True, host="i", time=LATER):
    exit_ = cause and Exit(
        time=to_timestamp(time), cause=ExitCause.Value(f"EXIT_CAUSE_{cause}"), code=code
    )
    news = AttemptReport(
        instance_id=host, start_time=to_timestamp(NOON if began else None), exit=exit_
    )
    return lambda task: progress.host_reported(task, news, NOW)


def stop(abort=False):
    return lambda task: progress.stop(task, NOW, user="admin", abort=abort)


GRANT = Grant(fleet="f", instance="n", instance_id="i", start_time=to_timestamp(NOON))
granted = update(granted=GRANT)
lost = update(granted=GRANT, lost={"time": to_timestamp(LATER), "message": "Gone."})
waiting, withdrawn = update(waiting="No room."), update(withdrawn=True)
renting = update(waiting="Renting.", awaits_machine=True)


def after(*steps):
    task = NEW
    for step in steps:
        task = step(task)
    return task


@pytest.mark.parametrize(
    ("steps", "status", "reason", "owed"),
    [
        ([waiting], Status.QUEUED, None, Queue.CAPACITY),
        ([renting], Status.PROVISIONING, None, None),
        ([renting, waiting], Status.QUEUED, None, Queue.CAPACITY),
        ([renting, granted], Status.PROVISIONING, None, Queue.DISPATCH),
        ([renting, stop(), renting], Status.STOPPING, None, Queue.CAPACITY),
        ([renting, stop(), withdrawn], Status.STOPPED, Reason.STOPPED_BY_USER, None),
        ([renting, lost], Status.FAILED, Reason.INTERRUPTED, None),
        ([granted, waiting], Status.PROVISIONING, None, Queue.DISPATCH),
        ([granted, report()], Status.RUNNING, None, None),
        ([granted, report("EXITED", 0)], Status.DONE, Reason.COMPLETED, None),
        ([granted, report("EXITED", 0, host="other")], Status.PROVISIONING, None, Queue.DISPATCH),
        ([granted, report("EXITED", 1), report()], Status.FAILED, Reason.ERROR, None),
        ([granted, report("START_FAILED", began=False)], Status.FAILED, Reason.START_FAILED, None),
        ([granted, report("INTERRUPTED")], Status.FAILED, Reason.INTERRUPTED, None),
        ([granted, report("MAX_DURATION", 0)], Status.STOPPED, Reason.MAX_DURATION, None),
        ([granted, stop(), lost], Status.STOPPED, Reason.STOPPED_BY_USER, None),
        ([lost], Status.FAILED, Reason.INTERRUPTED, None),
        ([granted, report(), lost, report("EXITED", 0)], Status.FAILED, Reason.INTERRUPTED, None),
        ([granted, report("OUT_OF_MEMORY", 137)], Status.FAILED, Reason.OUT_OF_MEMORY, None),
        ([granted, report("INACTIVE", 143)], Status.STOPPED, Reason.INACTIVE, None),
        ([stop()], Status.STOPPING, None, Queue.CAPACITY),
        ([stop(), withdrawn], Status.STOPPED, Reason.STOPPED_BY_USER, None),
        ([stop(), granted], Status.STOPPING, None, Queue.DISPATCH),
        ([granted, stop(), report()], Status.STOPPING, None, Queue.DISPATCH),
        ([granted, stop(), report("EXITED", 0)], Status.DONE, Reason.COMPLETED, None),
        ([granted, stop(True), stop(), report("STOPPED")], Status.STOPPED, Reason.ABORTED, None),
    ],
)
def test_where_news_leaves_a_task(steps, status, reason, owed):
    task = after(*steps)

    assert (task.run.status, task.job.status, task.attempt.status) == (status,) * 3
    assert (task.attempt.reason, progress.owed(task.attempt)) == (reason, owed)


def test_an_attempt_ends_when_its_host_says_and_never_before_it_started():
    assert after(granted, report("EXITED", 0)).run.finish_time == LATER
    assert after(granted, report("EXITED", 0, time=NOON - timedelta(1))).attempt.end_time == NOON


def test_waiting_for_a_machine_is_not_charged():
    assert after(renting).attempt.start_time is None


@pytest.mark.parametrize(
    ("deadline", "moved"),
    [(NOON + timedelta(seconds=3), LATER + timedelta(seconds=3)), (NEVER, NEVER), (None, None)],
)
def test_a_start_that_reached_its_host_late_keeps_all_the_time_it_is_paid_for(deadline, moved):
    task = after(granted)
    task = replace(task, attempt=replace(task.attempt, deadline=deadline))
    told = to_timestamp(LATER)
    news = AttemptReport(instance_id="i", receive_time=told, start_time=told)

    for _ in range(2):
        task = progress.host_reported(task, news, NOW)
        assert (task.attempt.start_time, task.attempt.deadline) == (LATER, moved)


def test_a_signal_is_named():
    assert "SIGKILL" in after(granted, report("EXITED", 137)).run.message


CAUSES = [name.removeprefix("EXIT_CAUSE_") for name in ExitCause.keys()[1:]]
STEPS = [granted, lost, waiting, renting, withdrawn, stop(), stop(True), report()] + [
    report(cause, code, began) for cause in CAUSES for code in (None, 0) for began in (True, False)
]


@given(st.lists(st.one_of(st.just(granted), st.sampled_from(STEPS)), max_size=8))
def test_any_news_in_any_order_is_legal_and_a_repeat_changes_nothing(steps):
    task = NEW
    for step in steps:
        before, task = task, step(task)

        assert step(task) is task
        assert task is before or before.run.status not in FINISHED
        assert (task.run.finish_time is None) == bool(ATTEMPT.next[task.attempt.status])
        if progress.owed(task.attempt) is Queue.DISPATCH:
            assert task.attempt.status in HOST_DEADLINES
        if (queue := progress.owed(task.attempt)) is not progress.owed(before.attempt):
            assert progress.newly_owed(before.attempt, task.attempt) is queue
