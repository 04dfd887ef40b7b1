"""Steering a task that has retries, a schedule, a `max_cost` or several nodes, round by round."""

from dataclasses import replace
from datetime import datetime

from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis.ids import new_id
from skerry_runs import nodes, retries, schedules
from skerry_runs.crew import Crew
from skerry_runs.model import JOB, Job, Reason, Status, Tally, Task


def has_rounds(spec: RunSpec) -> bool:
    return (
        spec.nodes > 1
        or spec.HasField("retry")
        or spec.HasField("schedule")
        or bool(spec.max_cost_usd)
    )


def awaiting_schedule(spec: RunSpec, time: datetime) -> str:
    return f"It next starts on {schedules.in_words(spec.schedule, time)}."


class Rounds:
    def __init__(self, crew: Crew, tally: Tally, spec: RunSpec) -> None:
        self._crew = crew
        self._spec = spec
        self.tally = tally

    def steer(self) -> None:
        crew = self._crew
        if crew.run.outcome:
            self._wind_up()
            return
        if any(task.attempt.is_active for task in crew):
            self._tend()
        elif crew.tasks and crew.run.next_start_time is None:
            self._conclude()
        is_new = not crew.tasks and crew.run.next_start_time is None
        if is_new or (crew.run.next_start_time and crew.is_due(crew.run.next_start_time)):
            self._begin()
            self._tend()

    def _begin(self) -> None:
        crew, run = self._crew, self._crew.run
        first = [Job(new_id(), run.id, run.revision, node=n) for n in range(self._spec.nodes or 1)]
        for job in [task.job for task in crew] or first:
            task = crew.try_again(job)
            shunning = replace(task.attempt, shunned_offer=self.tally.shunned_offer)
            crew.put(replace(task, attempt=shunning))
        crew.run = replace(run, next_start_time=None)
        if run.status is Status.WAITING:
            crew.show(Status.QUEUED, f"Attempt {task.attempt.number} begins.")
        self.tally = replace(self.tally, rounds=self.tally.rounds + 1)

    def _tend(self) -> None:
        crew, tasks = self._crew, list(self._crew)
        if nodes.is_decided(self._spec, tasks):
            crew.stop_all(Reason.RUN_ENDED)
        elif self._has_waited_too_long(tasks):
            why = f"It had no capacity within its `retry.duration`. {tasks[0].attempt.message}"
            crew.stop_all(Reason.NO_CAPACITY, why.strip())
        elif len(tasks) > 1:
            for task in nodes.may_begin(self._spec, tasks):
                crew.put(replace(task, attempt=replace(task.attempt, released=True)))
        self._show()

    def _has_waited_too_long(self, tasks: list[Task]) -> bool:
        """Only once fleets has said that it must wait, and not while a machine is on its way."""
        attempts = [task.attempt for task in tasks]
        is_waiting = all(one.lacks_room for one in attempts)
        deadline = retries.capacity_deadline(self._spec, attempts[0])
        return is_waiting and deadline is not None and self._crew.is_due(deadline)

    def _show(self) -> None:
        """As its hindmost node stands. It is STOPPING only when it is sure to end."""
        crew, tasks = self._crew, list(self._crew)
        order = [Status.QUEUED, Status.PROVISIONING, Status.RUNNING, Status.STOPPING]
        active = [task for task in tasks if task.attempt.is_active]
        last = min(
            active, key=lambda task: (order.index(task.attempt.status), task.attempt.at_gate)
        )
        if last.attempt.status is not Status.STOPPING:
            # Its attempts have put that in the history.
            crew.set_status(
                last.attempt.status, self._message(last) if last.attempt.message else ""
            )
        elif ended := [task for task in tasks if not task.attempt.is_active]:
            cause = min(ended, key=lambda task: task.attempt.reason is Reason.RUN_ENDED)
            crew.show(crew.run.status, f"{self._message(cause)} Stopping the other nodes.")

    def _conclude(self) -> None:
        crew, tasks = self._crew, list(self._crew)
        cause = nodes.deciding(self._spec, tasks)
        outcome, message = cause.attempt.status, self._message(cause)
        if outcome is Status.FAILED:
            self.tally = retries.with_failure(self.tally, cause.attempt, crew.now)
            verdict = retries.verdict(self._spec, self.tally, cause.attempt, crew.now)
            if isinstance(verdict, datetime):
                self._wait(verdict, f"{message} It will be tried again.")
                return
            message = f"{message} {verdict}".strip()
        # From the end, so that a start that fell in the execution is passed over, and one that
        # was missed since is not.
        end = max(task.attempt.end_time or crew.now for task in tasks)
        if time := schedules.next_start(
            self._spec.schedule, max(end, tasks[0].attempt.create_time)
        ):
            self.tally = Tally(crew.run.id)
            self._wait(time, f"{message} {awaiting_schedule(self._spec, time)}")
        else:
            crew.show(outcome, message)

    def _wait(self, time: datetime, message: str) -> None:
        crew = self._crew
        for task in crew:
            crew.put(
                replace(
                    task, job=replace(task.job, status=JOB.step(task.job.status, Status.WAITING))
                )
            )
        crew.run = replace(crew.run, next_start_time=time)
        crew.show(Status.WAITING, message)

    def _wind_up(self) -> None:
        crew = self._crew
        for task in crew:
            if task.job.status is Status.WAITING:
                crew.put(replace(task, job=replace(task.job, status=task.attempt.status)))
            else:
                crew.stop(task, abort=crew.run.abort)
        crew.run = replace(crew.run, next_start_time=None)
        crew.finish_if_empty()

    def _message(self, task: Task) -> str:
        attempt = task.attempt
        is_of_all = attempt.status in (Status.QUEUED, Status.DONE) or not attempt.instance_id
        is_plain = is_of_all or len(self._crew.tasks) == 1
        return attempt.message if is_plain else f"Node {task.job.node}: {attempt.message}"
