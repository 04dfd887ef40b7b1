"""A synchronous client for Skerry's public API."""

import contextlib
import math
import time
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Literal, Self

import grpc

from skerry.access_calls import AccessCalls
from skerry.connection import Connection
from skerry.cost_calls import CostCalls
from skerry.errors import NeverRanError, UnavailableError, WaitTimeoutError
from skerry.fleets.v1 import fleets_pb2
from skerry.fleets.v1.fleets_pb2_grpc import FleetServiceStub
from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.home import Credentials
from skerry.inputs import Progress, find_inputs
from skerry.metering.v1 import metering_pb2
from skerry.metering.v1.metering_pb2_grpc import CostServiceStub
from skerry.metering.v1.metrics_pb2 import JobMetrics, ListJobMetricsRequest
from skerry.metering.v1.metrics_pb2_grpc import MetricServiceStub
from skerry.plan_calls import PlanCalls
from skerry.progress import describe, first_replica, has_run, is_finished
from skerry.runs.v1 import runs_pb2, secrets_pb2
from skerry.runs.v1.runs_pb2 import Run
from skerry.runs.v1.runs_pb2_grpc import RunServiceStub
from skerry.runs.v1.secrets_pb2_grpc import SecretServiceStub
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry.settings import find_settings

_MOST_PER_CALL = 1000
# gRPC's clock overflows on deadlines that are centuries away.
_LONGEST_TIMEOUT = 365 * 24 * 3600


class Client(AccessCalls, CostCalls, PlanCalls):
    """Talks to one project of one server, and may be shared between threads.

    What is not given comes from SKERRY_ADDRESS, SKERRY_TOKEN, SKERRY_PROJECT and SKERRY_CA_FILE,
    and then from the current server in `home`; `server` or SKERRY_SERVER names another.
    `on_outage` gets a message when a call has been retrying for a while, and `on_plaintext` before
    the token crosses the network unencrypted, which is otherwise a PlaintextWarning.
    A run's `id` may be given wherever a method takes its `name`.
    """

    def __init__(
        self,
        address: str | None = None,
        token: str | None = None,
        project: str | None = None,
        *,
        home: Path | None = None,
        server: str | Credentials | None = None,
        ca_file: Path | None = None,
        on_outage: Callable[[str], None] | None = None,
        on_plaintext: Callable[[str], None] | None = None,
    ) -> None:
        settings = find_settings(address, token, project, home, server, ca_file)
        self.server = settings.server
        self.project = settings.project
        self._connection = Connection(settings, on_outage, on_plaintext)

    @property
    def address(self) -> str:
        return self._connection.credentials.url

    @property
    def token(self) -> str:
        return self._connection.credentials.token

    def close(self) -> None:
        """Close the connection. Calls and streams in other threads raise SkerryError."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def apply_run(self, spec: RunSpec | str, request_id: str | None = None) -> Run:
        """Start a run, or change an active service, from a typed spec or a file's text."""
        request = runs_pb2.ApplyRunRequest(
            project=self.project, request_id=request_id or str(uuid.uuid4())
        )
        if isinstance(spec, str):
            request.yaml = spec
        else:
            request.spec.CopyFrom(spec)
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
        self, name: str, replica: int = 0, node: int = 0
    ) -> Iterator[runs_pb2.Attempt]:
        """Yield one job's attempts, oldest first."""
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

    def set_secret(self, name: str, value: str) -> secrets_pb2.Secret:
        """Create a secret or replace its value."""
        request = secrets_pb2.SetSecretRequest(project=self.project, name=name, value=value)
        return self._connection.call(lambda channel: SecretServiceStub(channel).SetSecret, request)

    def list_secrets(self) -> Iterator[secrets_pb2.Secret]:
        """Yield the project's secrets by name, without their values."""
        request = secrets_pb2.ListSecretsRequest(project=self.project)
        for page in self._pages(lambda channel: SecretServiceStub(channel).ListSecrets, request):
            yield from page.secrets

    def delete_secret(self, name: str) -> None:
        request = secrets_pb2.DeleteSecretRequest(project=self.project, name=name)
        self._connection.call(lambda channel: SecretServiceStub(channel).DeleteSecret, request)

    def apply_fleet(self, spec: FleetSpec | str, request_id: str | None = None) -> fleets_pb2.Fleet:
        """Make or change a fleet. Its keys must be given as `ssh_key`."""
        request = fleets_pb2.ApplyFleetRequest(
            project=self.project, request_id=request_id or str(uuid.uuid4())
        )
        if isinstance(spec, str):
            request.yaml = spec
        else:
            request.spec.CopyFrom(spec)
        return self._connection.call(lambda channel: FleetServiceStub(channel).ApplyFleet, request)

    def watch_fleet(self, name: str) -> Generator[fleets_pb2.Fleet, None, None]:
        """Yield the fleet now and after each change, until it has been deleted."""
        yield (fleet := self.get_fleet(name))
        request = fleets_pb2.WatchFleetRequest(project=self.project, name=fleet.id)
        while not fleet.HasField("delete_time"):
            changes = self._connection.stream(
                lambda channel: FleetServiceStub(channel).WatchFleet, request, math.inf
            )
            with contextlib.closing(changes):
                for change in changes:
                    if change != fleet:
                        yield (fleet := change)

    def delete_fleet(self, name: str, instance: str = "", force: bool = False) -> fleets_pb2.Fleet:
        """Begin to delete a fleet, or one instance. `force` declares unreachable hosts gone."""
        request = fleets_pb2.DeleteFleetRequest(
            project=self.project, name=self.get_fleet(name).id, instance=instance, force=force
        )
        return self._connection.call(lambda channel: FleetServiceStub(channel).DeleteFleet, request)

    def get_fleet(self, name: str) -> fleets_pb2.Fleet:
        request = fleets_pb2.GetFleetRequest(project=self.project, name=name)
        return self._connection.call(lambda channel: FleetServiceStub(channel).GetFleet, request)

    def list_fleets(self) -> Iterator[fleets_pb2.Fleet]:
        request = fleets_pb2.ListFleetsRequest(project=self.project)
        for page in self._pages(lambda channel: FleetServiceStub(channel).ListFleets, request):
            yield from page.fleets

    def get_run_costs(self, run_ids: Iterable[str]) -> list[metering_pb2.RunCost]:
        """Return what each run has cost so far, in the order of the IDs."""
        if isinstance(run_ids, str):
            raise TypeError("run_ids is a list of IDs, not one ID")
        ids = list(run_ids)
        costs: list[metering_pb2.RunCost] = []
        for start in range(0, len(ids), _MOST_PER_CALL):
            request = metering_pb2.BatchGetRunCostsRequest(
                project=self.project, run_ids=ids[start : start + _MOST_PER_CALL]
            )
            costs += self._connection.call(
                lambda channel: CostServiceStub(channel).BatchGetRunCosts, request
            ).costs
        return costs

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
