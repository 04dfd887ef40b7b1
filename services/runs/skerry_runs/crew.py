"""A steered run with its jobs, as a draft that decisions change and the store then saves."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from skerry_chassis.ids import new_id
from skerry_runs import progress
from skerry_runs.model import FINISHED, JOB, RUN, Attempt, Event, Job, Run, Service, Status, Task


@dataclass
class Crew:
    run: Run
    now: datetime
    # Each job with its latest attempt, by the job's ID.
    tasks: dict[str, Task] = field(default_factory=dict)
    service: Service | None = None
    events: list[Event] = field(default_factory=list)
    # When it must be looked at again, even if nothing happens.
    due_time: datetime | None = None

    def __iter__(self) -> Iterator[Task]:
        return iter(list(self.tasks.values()))

    def put(self, task: Task) -> Task:
        self.events += task.events
        self.tasks[task.job.id] = replace(task, events=())
        return self.tasks[task.job.id]

    def is_due(self, time: datetime) -> bool:
        """If it is not, the run is looked at again when it is."""
        if time > self.now:
            self.due_time = min(self.due_time or time, time)
        return time <= self.now

    def try_again(self, job: Job, packed_probes: bytes = b"") -> Task:
        """Give the job, which may be new, an attempt at the run's present revision."""
        number = job.attempt_number + (job.id in self.tasks)
        revision, status = self.run.revision, JOB.step(job.status, Status.QUEUED)
        job = replace(job, revision=revision, status=status, attempt_number=number, wanted=True)
        attempt = Attempt(
            new_id(),
            job.id,
            self.run.id,
            number,
            self.now,
            revision=revision,
            packed_probes=packed_probes,
        )
        return self.put(Task(self.run, replace(job, restart_time=None), attempt))

    def stop(self, task: Task, *, abort: bool = False) -> Task:
        return self.put(progress.stop(task, self.now, user="", abort=abort))

    def note(self, message: str, user: str = "") -> None:
        run = self.run
        self.events.append(
            Event(self.now, run.project, run.id, run.name, None, run.status, message, user)
        )

    def show(self, status: Status, message: str) -> None:
        """Only a change of status goes into the history."""
        is_news = status is not self.run.status
        self.run = replace(self.run, status=RUN.step(self.run.status, status), message=message)
        if status in FINISHED:
            self.run = replace(self.run, finish_time=self.now)
        if is_news:
            self.note(message)

    def end(self, outcome: Status, message: str) -> None:
        """Begin to wind the run up. The first cause stands."""
        if self.run.outcome is None:
            self.run = replace(self.run, outcome=outcome)
            self.show(Status.STOPPING, message)

    def end_for_user(self, user: str, *, abort: bool) -> None:
        run = self.run
        if run.status in FINISHED or (run.outcome and (run.abort or not abort)):
            return
        message = "Aborted by a user." if abort else "Stopped by a user."
        self.run = replace(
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
