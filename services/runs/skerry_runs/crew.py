"""A steered run with its jobs, as a draft that decisions change and the store then saves."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from skerry.fleets.v1.internal_pb2 import Grant
from skerry_chassis.charging import MICROSECOND, cost_nanos
from skerry_chassis.ids import new_id
from skerry_chassis.records import amended
from skerry_runs import progress
from skerry_runs.model import (
    FINISHED,
    JOB,
    RUN,
    Attempt,
    Event,
    Job,
    Reason,
    Run,
    Service,
    Status,
    Tally,
    Task,
)


def cost_of(attempt: Attempt) -> int:
    """Of one that has ended. It is the ledger's sum, worked out here so as not to need metering."""
    if not (attempt.start_time and attempt.end_time):
        return 0
    grant, held = Grant.FromString(attempt.packed_grant), attempt.end_time - attempt.start_time
    return cost_nanos(grant.rate_nanos, grant.share_ppb, max(0, held // MICROSECOND))


@dataclass
class Crew:
    run: Run
    now: datetime
    # Each job with its latest attempt, by the job's ID.
    tasks: dict[str, Task] = field(default_factory=dict)
    service: Service | None = None
    tally: Tally | None = None
    events: list[Event] = field(default_factory=list)
    # When it must be looked at again, even if nothing happens.
    due_time: datetime | None = None

    def __iter__(self) -> Iterator[Task]:
        return iter(list(self.tasks.values()))

    def put(self, task: Task) -> Task:
        self.events += task.events
        self.tasks[task.job.id] = amended(task, events=())
        return self.tasks[task.job.id]

    def is_due(self, time: datetime) -> bool:
        """If it is not, the run is looked at again when it is."""
        if time > self.now:
            self.due_time = min(self.due_time or time, time)
        return time <= self.now

    def try_again(self, job: Job, packed_probes: bytes = b"", model: str = "") -> Task:
        """Give the job, which may be new, an attempt at its revision."""
        run, last = self.run, self.tasks[job.id].attempt if job.id in self.tasks else None
        was_interrupted = last is not None and last.reason is Reason.INTERRUPTED
        attempt = Attempt(
            new_id(),
            job.id,
            run.id,
            last.number + 1 if last else 1,
            self.now,
            revision=job.revision,
            packed_probes=packed_probes,
            shunned_offer=Grant.FromString(last.packed_grant).offer_key
            if last and was_interrupted
            else "",
            by_admin=last.by_admin if last and job.revision != run.revision else run.by_admin,
            model=model,
        )
        status = JOB.step(job.status, Status.QUEUED)
        job = amended(
            job,
            status=status,
            attempt_number=attempt.number,
            wanted=True,
            restart_time=None,
            spent_nanos=job.spent_nanos + (cost_of(last) if last else 0),
        )
        return self.put(Task(run, job, attempt))

    def stop(self, task: Task, *, abort: bool = False) -> Task:
        return self.put(progress.stop(task, self.now, user="", abort=abort))

    def stop_all(self, reason: Reason, why: str = "") -> None:
        for task in self:
            self.put(progress.stop_for(task, self.now, reason=reason, why=why))

    def note(self, message: str, user: str = "") -> None:
        run = self.run
        self.events.append(
            Event(self.now, run.project, run.id, run.name, None, run.status, message, user)
        )

    def show(self, status: Status, message: str) -> None:
        """Only a change of status goes into the history."""
        is_news = status is not self.run.status
        self.set_status(status, message)
        if is_news:
            self.note(message)

    def set_status(self, status: Status, message: str) -> None:
        self.run = amended(self.run, status=RUN.step(self.run.status, status), message=message)
        if status in FINISHED:
            self.run = amended(self.run, finish_time=self.now)

    def end(self, outcome: Status, message: str) -> None:
        """Begin to wind the run up. The first cause stands."""
        if self.run.outcome is None:
            self.run = amended(self.run, outcome=outcome)
            self.show(Status.STOPPING, message)

    def end_for_user(self, user: str, *, abort: bool) -> None:
        run = self.run
        if run.status in FINISHED or (run.outcome and (run.abort or not abort)):
            return
        message = "Aborted by a user." if abort else "Stopped by a user."
        self.run = amended(
            run,
            status=RUN.step(run.status, Status.STOPPING),
            outcome=run.outcome or Status.STOPPED,
            message=run.message if run.outcome else message,
            abort=abort,
        )
        self.note("Aborting." if abort else "Stopping.", user)

    def finish_if_empty(self) -> None:
        if self.run.outcome and not any(task.attempt.is_active for task in self):
            self.show(self.run.outcome, self.run.message)
