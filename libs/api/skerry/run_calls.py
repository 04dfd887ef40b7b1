"""The methods of `Client` that apply, follow and stop runs."""

import contextlib
import math
import time
import uuid
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Literal

import grpc

from skerry.calls import Calls, configure
from skerry.errors import NeverRanError, UnavailableError, WaitTimeoutError
from skerry.inputs import Progress, find_inputs
from skerry.metering.v1.metrics_pb2 import JobMetrics, ListJobMetricsRequest
from skerry.metering.v1.metrics_pb2_grpc import MetricServiceStub
from skerry.progress import describe, first_replica, has_run, is_finished
from skerry.runs.v1 import runs_pb2
from skerry.runs.v1.runs_pb2 import Run
from skerry.runs.v1.runs_pb2_grpc import RunServiceStub
from skerry.runs.v1.spec_pb2 import RunSpec

# gRPC's clock overflows on deadlines that are centuries away.
_LONGEST_TIMEOUT = 365 * 24 * 3600


class RunCalls(Calls):
    def apply_run(self, spec: RunSpec | str, request_id: str | None = None) -> Run:
        """Start a run, or change an active service, from a typed spec or a file's text."""
        request = runs_pb2.ApplyRunRequest(
            project=self.project, request_id=request_id or str(uuid.uuid4())
        )
        configure(request, spec)
        return self._connection.call(lambda channel: RunServiceStub(channel).ApplyRun, request)

    def upload_inputs(
        self, spec: RunSpec, base: Path, progress: Callable[[Progress], None] | None = None
    ) -> RunSpec:
        """Send the spec's local files and repo, and return a copy of it that refers to them.

        Relative paths start at `base`. Raises InputError for an entry that cannot be sent.
        """
        sent = RunSpec()
        sent.CopyFrom(spec)
        if inputs := find_inputs(sent, base):
            # Most commands send nothing, and must not pay for these imports.
            from skerry.uploads import Uploader

            Uploader(self._connection, self.project, progress).send_all(inputs, base)
        return sent

    def get_run(self, name: str) -> Run:
        return self._get_run(name)

    def list_runs(self, active_only: bool = False) -> Iterator[Run]:
        """Yield runs, newest first, without their specs."""
        request = runs_pb2.ListRunsRequest(project=self.project, active_only=active_only)
        for page in self._pages(lambda channel: RunServiceStub(channel).ListRuns, request):
            yield from page.runs

    def watch_run(self, name: str) -> Generator[Run, None, None]:
        """Yield the run now and after each change, until it has finished."""
        run = self._get_run(name, self._connection.patience_of_streams())
        yield from self._watch(run, math.inf)

    def wait_run(
        self,
        name: str,
        until: Literal["running", "finished"] = "finished",
        timeout: float | None = None,
    ) -> Run:
        """Return the run once it has finished, however it did, or once it is or has been running.

        Raises WaitTimeoutError after `timeout` seconds, and NeverRanError if it cannot run now.
        """
        if until not in ("running", "finished"):
            raise ValueError(f"until must be 'running' or 'finished', not {until!r}")
        reached = has_run if until == "running" else is_finished
        seconds = math.inf if timeout is None or timeout > _LONGEST_TIMEOUT else timeout
        deadline = time.monotonic() + seconds
        run = self._get_run(name, min(seconds, self._connection.patience_of_streams()))
        try:
            with contextlib.closing(self._watch(run, deadline)) as changes:
                for run in changes:
                    if reached(run):
                        return run
        except UnavailableError as error:
            expired = error.code is grpc.StatusCode.DEADLINE_EXCEEDED and seconds < math.inf
            if not expired and time.monotonic() < deadline:
                raise
            message = f"Timed out waiting for {run.name}, which was last seen {describe(run)}."
            raise WaitTimeoutError(message, run) from None
        raise NeverRanError(f"{run.name} finished without ever running: {describe(run)}.", run)

    def stop_run(self, name: str, abort: bool = False) -> Run:
        """Begin to stop a run. `abort` sends SIGKILL at once."""
        # By ID, so that a retry cannot stop a newer run of the same name.
        run_id = self._get_run(name).id
        request = runs_pb2.StopRunRequest(project=self.project, name=run_id, abort=abort)
        return self._connection.call(lambda channel: RunServiceStub(channel).StopRun, request)

    def rollback_run(
        self, name: str, revision: int | None = None, request_id: str | None = None
    ) -> Run:
        """Take a service back to a revision, by default the last good one before its present."""
        request = runs_pb2.RollbackRunRequest(
            project=self.project,
            name=self._get_run(name).id,
            revision=revision or 0,
            request_id=request_id or str(uuid.uuid4()),
        )
        return self._connection.call(lambda channel: RunServiceStub(channel).RollbackRun, request)

    def list_revisions(self, name: str) -> Iterator[runs_pb2.Revision]:
        """Yield a run's revisions, newest first."""
        request = runs_pb2.ListRevisionsRequest(project=self.project, name=name)
        for page in self._pages(lambda channel: RunServiceStub(channel).ListRevisions, request):
            yield from page.revisions

    def list_jobs(self, name: str) -> Iterator[runs_pb2.Job]:
        """Yield a run's jobs by replica and node, each with its latest attempt."""
        request = runs_pb2.ListJobsRequest(project=self.project, name=name)
        for page in self._pages(lambda channel: RunServiceStub(channel).ListJobs, request):
            yield from page.jobs

    def list_attempts(
        self, name: str, replica: int | None = None, node: int = 0
    ) -> Iterator[runs_pb2.Attempt]:
        """Yield one job's attempts, oldest first. By default, those of the first active replica."""
        request = runs_pb2.ListAttemptsRequest(
            project=self.project, name=name, replica=replica, node=node
        )
        for page in self._pages(lambda channel: RunServiceStub(channel).ListAttempts, request):
            yield from page.attempts

    def stream_logs(
        self,
        name: str,
        follow: bool = False,
        replica: int | None = None,
        node: int = 0,
        attempt: int | None = None,
        offset: int = 0,
    ) -> Generator[runs_pb2.LogChunk, None, None]:
        """Yield the output of an attempt, by default the latest. `follow` goes on to its end."""
        run = self._get_run(name, self._connection.patience_of_streams())
        replica = first_replica(run) if replica is None else replica
        request = runs_pb2.StreamLogsRequest(
            project=self.project,
            name=run.id,
            replica=replica,
            node=node,
            attempt=attempt or self._latest_attempt(run, replica, node),
            offset=offset,
            follow=follow,
        )
        chunks = self._connection.stream(
            lambda channel: RunServiceStub(channel).StreamLogs, request
        )
        with contextlib.closing(chunks):
            for chunk in chunks:
                request.offset = chunk.offset + len(chunk.data)
                yield chunk

    def list_events(self, name: str | None = None) -> Iterator[runs_pb2.Event]:
        """Yield the events of one run or of the whole project, newest first."""
        request = runs_pb2.ListEventsRequest(project=self.project, name=name or "")
        for page in self._pages(lambda channel: RunServiceStub(channel).ListEvents, request):
            yield from page.events

    def list_job_metrics(self, name: str, sample_count: int = 60) -> Iterator[JobMetrics]:
        """Yield each of a run's jobs that has been sampled, with its latest samples."""
        request = ListJobMetricsRequest(
            project=self.project, run_id=self._get_run(name).id, sample_count=sample_count
        )
        for page in self._pages(lambda channel: MetricServiceStub(channel).ListJobMetrics, request):
            yield from page.jobs

    def _get_run(self, name: str, patience: float | None = None) -> Run:
        request = runs_pb2.GetRunRequest(project=self.project, name=name)
        return self._connection.call(
            lambda channel: RunServiceStub(channel).GetRun, request, patience
        )

    def _watch(self, run: Run, deadline: float) -> Generator[Run, None, None]:
        yield run
        request = runs_pb2.WatchRunRequest(project=self.project, name=run.id)
        # A server that is shutting down may end the stream early.
        while not is_finished(run):
            changes = self._connection.stream(
                lambda channel: RunServiceStub(channel).WatchRun, request, deadline
            )
            with contextlib.closing(changes):
                for change in changes:
                    if change != run:
                        yield (run := change)
                    if is_finished(run):
                        return

    def _latest_attempt(self, run: Run, replica: int, node: int) -> int:
        for jobs in (run.jobs, self.list_jobs(run.id)):
            for job in jobs:
                if (job.replica, job.node) == (replica, node) and job.attempts:
                    return job.attempts[-1].number
        return 1
