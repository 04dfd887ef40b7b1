"""Steering one service: its count, its rollout, and whether its revision has failed."""

from collections.abc import Container, Sequence
from datetime import datetime, timedelta
from typing import Final

from skerry.gateway.v1.routes_pb2 import TrafficReport
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis.records import amended
from skerry_runs import replicas, retries, rollout, scaling, service_status
from skerry_runs.crew import Crew
from skerry_runs.model import Reason, Rollout, Service, Status, Task
from skerry_runs.victims import Cut

MOST_CRASHES: Final = 3
DEFAULT_DEADLINE: Final = timedelta(minutes=10)
# A revision that became ready and then keeps crashing this soon is still rolled back.
PROBATION: Final = timedelta(minutes=2)
# With no surge, nothing is queued whose grant would tell that a budget has let go.
HELD_RECHECK: Final = timedelta(seconds=5)


class Serving:
    """The steps come in this order, so that nothing is scaled by a replica that is gone."""

    def __init__(
        self,
        crew: Crew,
        service: Service,
        spec: RunSpec,
        informed_time: datetime | None = None,
        budget_obstacle: str = "",
    ) -> None:
        """Before `informed_time`, what happened while the server was down may be yet to come."""
        self._informed_time = informed_time
        self._budget_obstacle = budget_obstacle
        self.crew = crew
        self.service = service
        self.spec = spec
        self._starts = 0
        self._failure = ""

    def review(self) -> str:
        """Returns why it is to be rolled back, if it is."""
        crew = self.crew
        if crew.run.outcome:
            return ""
        replicas.note_failures(crew, self.spec)
        self._scale()
        self._note_progress()
        crash = self._repeated_crash()
        self._failure = crash or self._missed_deadline()
        if self._failure and self._may_roll_back():
            failure, self._failure = self._failure, ""
            return failure
        if crash and not self.service.has_served:
            crew.end(Status.FAILED, f"It never became ready. {crash}")
        elif not self.service.has_served and self._is_past_capacity_deadline():
            crew.end(Status.FAILED, "It had no capacity within its `retry.duration`.")
        return ""

    def plan(self) -> Sequence[Cut]:
        run = self.crew.run
        if run.outcome:
            return ()
        goal = rollout.goal_of(
            run.revision, self.service.desired, self.spec.rollout, self.service.fallback_revision
        )
        if self._is_held():
            goal = amended(goal, unavailable=0)  # None that made way could be replaced.
            self.crew.is_due(self.crew.now + HELD_RECHECK)
        step = rollout.plan(goal, replicas.census(self.crew))
        self._starts = step.starts
        return step.cuts

    def act(self, victims: Container[str]) -> None:
        crew, run = self.crew, self.crew.run
        for task in crew:
            if run.outcome and task.job.wanted:
                replicas.retire(crew, task, Reason.RUN_ENDED)
            elif task.job.id in victims:
                is_old = task.job.revision != run.revision
                replicas.retire(crew, task, Reason.OUTDATED if is_old else Reason.SCALED_DOWN)
                crew.due_time = crew.now  # Its surge may be free at once.
        replicas.stop_the_drained(crew, self.spec)
        if not run.outcome:
            replicas.start(crew, self.spec, self._starts)
        self._note_progress()
        if run.outcome:
            crew.finish_if_empty()
        else:
            self._judge_rollout()
            held = f"Waiting for money. {self._budget_obstacle}" * self._is_held()
            crew.show(*service_status.describe(crew, self.service, self._failure or held))

    def _is_held(self) -> bool:
        """Whether a budget keeps a new revision from replacing an old one."""
        wanted = (task.job.revision for task in self.crew if task.job.wanted)
        return bool(self._budget_obstacle) and any(one != self.crew.run.revision for one in wanted)

    def _current(self) -> list[Task]:
        revision = self.crew.run.revision
        return [task for task in self.crew if task.job.wanted and task.job.revision == revision]

    def _scale(self) -> None:
        before = self.service.desired
        self.service, due = scaling.scaled(self.service, self.spec, self.crew.now)
        if due:
            self.crew.is_due(due)
        if self.service.desired != before:
            self.crew.note(f"Scaling from {before} to {self.service.desired}.")

    def _note_progress(self) -> None:
        """The deadline runs only while a replica is awaited, and anew after each that came."""
        service, current = self.service, self._current()
        ready = sum(task.attempt.is_ready for task in self.crew)
        updated = sum(task.attempt.is_ready for task in current)
        was_interrupted = any(task.attempt.reason is Reason.INTERRUPTED for task in current)
        since = None if was_interrupted or updated > service.best_count else service.awaited_since
        is_funded = not any(task.attempt.awaits_money for task in current)
        is_awaited = updated < len(current) and service.proven_time is None and is_funded
        self.service = amended(
            service,
            ready_count=ready,
            updated_count=updated,
            best_count=max(service.best_count, updated),
            awaited_since=(since or self.crew.now) if is_awaited else None,
            has_served=service.has_served or ready > 0,
        )

    def _repeated_crash(self) -> str:
        most = self.spec.retry.max_attempts or MOST_CRASHES
        for task in self._current():
            if task.job.status is Status.WAITING and task.job.failures >= most:
                return (
                    f"{task.label} ended {task.job.failures} times in a row. {task.attempt.message}"
                )
        return ""

    def _is_past_capacity_deadline(self) -> bool:
        attempts = [task.attempt for task in self._current()]
        if not attempts or not all(one.lacks_room for one in attempts):
            return False
        deadline = retries.capacity_deadline(self.spec, attempts[0])
        return deadline is not None and self.crew.is_due(deadline)

    def _missed_deadline(self) -> str:
        settings, since = self.spec.rollout, self.service.awaited_since
        is_stated = settings.HasField("deadline")
        deadline = settings.deadline.ToTimedelta() if is_stated else DEFAULT_DEADLINE
        if since is None or deadline < timedelta():
            return ""
        if not self.crew.is_due(max(since + deadline, self._informed_time or since)):
            return ""
        return f"It missed its `rollout.deadline`. {service_status.holdup(self._current())}".strip()

    def _may_roll_back(self) -> bool:
        settings, proven = self.spec.rollout, self.service.proven_time
        return (
            (settings.auto_rollback or not settings.HasField("auto_rollback"))
            and self.service.fallback_revision not in (None, self.crew.run.revision)
            and (proven is None or self.crew.now - proven < PROBATION)
        )

    def _judge_rollout(self) -> None:
        crew, service, revision = self.crew, self.service, self.crew.run.revision
        is_whole = service.updated_count >= service.desired
        if is_whole and service.desired and not service.proven_time:
            service = amended(service, proven_time=crew.now)
        if service.rollout is not Rollout.COMPLETE:
            if is_whole and all(one.revision == revision for one in replicas.census(crew)):
                service = amended(service, rollout=Rollout.COMPLETE)
                crew.note(f"Revision {revision} is rolled out.")
            elif self._failure and service.rollout is Rollout.ROLLING:
                service = amended(service, rollout=Rollout.STALLED)
                crew.note(f"Revision {revision} has stalled. {self._failure}")
        self.service = service
        self._missed_deadline()  # For the replicas that were just started.


def stop_for_user(crew: Crew, *, user: str, abort: bool) -> None:
    crew.end_for_user(user, abort=abort)
    for task in crew:
        if crew.service and task.job.wanted:
            replicas.retire(crew, task, None)


def with_report(service: Service, report: TrafficReport) -> Service:
    service = amended(
        service,
        route_problem=report.problem,
        live_digest=report.rules_digest or service.live_digest,
    )
    return scaling.with_load(service, report.load) if report.HasField("load") else service


def note_traffic(crew: Crew, report: TrafficReport) -> None:
    routed, unrouted, drained = set(report.routed), set(report.unrouted), set(report.drained)
    for task in crew:
        attempt = task.attempt
        if attempt.id in routed or attempt.id in unrouted:
            attempt = amended(attempt, routed=attempt.id in routed)
        if attempt.id in drained:
            attempt = amended(attempt, drained=True)
        crew.put(amended(task, attempt=attempt))
    crew.service = crew.service and with_report(crew.service, report)
