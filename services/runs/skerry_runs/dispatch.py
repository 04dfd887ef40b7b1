"""Telling hosts to start and stop attempts, and hearing what came of that."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

from skerry.gateway.v1.internal_pb2 import (
    AttemptReports,
    Command,
    SendCommandsRequest,
    SendCommandsResponse,
    Start,
    Stop,
)
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis import tracing
from skerry_chassis.batching import in_calls
from skerry_chassis.database import Database
from skerry_chassis.work import Batch
from skerry_runs import progress, starts, store
from skerry_runs.containers import Images
from skerry_runs.launch import start_of
from skerry_runs.model import HOST_DEADLINES, NEVER, Queue, Status, Task
from skerry_runs.resolution import CannotStart
from skerry_runs.secret_store import SecretStore
from skerry_runs.settings import Limits
from skerry_runs.specs import Specs
from skerry_spec.references import secret_names

if TYPE_CHECKING:
    from skerry.gateway.v1.internal_pb2_grpc import HostServiceAsyncStub

# A start holds its job's whole script and environment.
COMMANDS_IN_MEMORY = 1000


@dataclass(frozen=True)
class Dispatcher:
    database: Database
    specs: Specs
    secrets: SecretStore
    gateway: "HostServiceAsyncStub"
    limits: Limits
    images: Images

    async def dispatch(self, batch: Batch) -> None:
        tasks = {
            task.attempt.id: task
            for task in await store.tasks_of_attempts(self.database, batch.keys)
            if progress.owed(task.attempt) is Queue.DISPATCH
        }
        placed = (task for task in tasks.values() if task.attempt.status is Status.PROVISIONING)
        tracing.follow(starts.traces_of(placed))
        reply = SendCommandsResponse()
        unsent = set(tasks)
        # So that a host gets its commands in one request.
        by_host = sorted(tasks.values(), key=lambda task: task.attempt.instance_id or "")
        for first in range(0, len(by_host), COMMANDS_IN_MEMORY):
            for part in in_calls(await self._commands(by_host[first : first + COMMANDS_IN_MEMORY])):
                unsent.difference_update(command.attempt_id for command in part)
                reply.MergeFrom(await self._send(part))
        for item in batch.items:
            if item.key in reply.errors or item.key in unsent:
                item.retry()
            elif item.key in tasks and tasks[item.key].attempt.status in HOST_DEADLINES:
                item.revisit(HOST_DEADLINES[tasks[item.key].attempt.status].total_seconds())
        async with self.database.transaction() as tx:
            for attempt_id in reply.lacking_uploads:
                tx.wake(Queue.TRANSFER, attempt_id)
        await self._note_deadlines([task for key, task in tasks.items() if key not in reply.errors])
        # One failure is usually an agent being restarted, which is not worth a word.
        if stuck := [one.key for one in batch.items if one.key in reply.errors and one.failures]:
            await store.advance(
                self.database,
                stuck,
                lambda task, now: progress.host_not_reached(
                    task, now, error=reply.errors[task.attempt.id]
                ),
            )

    async def _send(self, commands: Sequence[Command]) -> SendCommandsResponse:
        with tracing.only(command.attempt_id for command in commands):
            return await self.gateway.SendCommands(SendCommandsRequest(commands=commands))

    async def _note_deadlines(self, reached: Sequence[Task]) -> None:
        told = {
            one.id: one.deadline
            for task in reached
            if (one := task.attempt).status is Status.RUNNING
        }
        if told:
            await store.advance(
                self.database,
                list(told),
                lambda task, _: progress.deadline_told(task, told[task.attempt.id]),
            )

    async def _commands(self, tasks: Sequence[Task]) -> list[Command]:
        placed = [task for task in tasks if task.attempt.status is Status.PROVISIONING]
        starting = [task for task in placed if not task.attempt.released]
        stopping = [task for task in tasks if task.attempt.status is Status.STOPPING]
        commands = [_command(task, stop=Stop(abort=task.attempt.abort)) for task in stopping]
        commands += [_command(task, release=True) for task in placed if task.attempt.released]
        commands += [_deadline(task) for task in tasks if task.attempt.status is Status.RUNNING]
        spec_of = await self.specs.of_attempts(starting)
        secrets = await self._secrets_by_project(starting, spec_of)
        gangs = {task.run.id for task in starting if spec_of[task.attempt.id].nodes > 1}
        grants = await store.grants_of_nodes(self.database, gangs)
        for task in starting:
            nodes = grants.get(task.run.id, [])
            if not all(grant.instance_id for grant in nodes):
                continue  # Its variables need every node's address.
            if spec_of[task.attempt.id].max_cost_usd and task.attempt.deadline is None:
                continue  # Steering is about to give it one.
            try:
                start = start_of(
                    task, spec_of[task.attempt.id], secrets[task.run.project], self.images, nodes
                )
            except CannotStart as error:
                fail = partial(progress.cannot_start, why=str(error))
                await store.advance(self.database, [task.attempt.id], fail)
            else:
                start.log_limit_bytes = self.limits.log_bytes
                start.unpack_limit_bytes = self.limits.upload_bytes
                commands.append(_command(task, start=start))
        return commands

    async def _secrets_by_project(
        self, tasks: Sequence[Task], spec_of: Mapping[str, RunSpec]
    ) -> dict[str, dict[str, str]]:
        wanted: dict[str, set[str]] = defaultdict(set)
        for task in tasks:
            wanted[task.run.project].update(secret_names(spec_of[task.attempt.id]))
        return {
            project: await self.secrets.values(project, names) for project, names in wanted.items()
        }


def _command(
    task: Task, start: Start | None = None, stop: Stop | None = None, release: bool = False
) -> Command:
    instance_id = task.attempt.instance_id or ""
    command = Command(instance_id=instance_id, attempt_id=task.attempt.id, start=start, stop=stop)
    if release:
        command.release = True
    return command


def _deadline(task: Task) -> Command:
    command = _command(task)
    command.deadline.FromDatetime(task.attempt.deadline or NEVER)
    return command


async def record_attempt_reports(database: Database, batch: AttemptReports) -> None:
    # An attempt's reports may share a batch. The furthest says all that the others do.
    in_order = sorted(
        batch.reports,
        key=lambda one: (
            one.HasField("exit"),
            one.HasField("start_time"),
            one.at_gate,
            one.probe_version,
        ),
    )
    reports = {report.attempt_id: report for report in in_order}
    started: list[Task] = []

    def decide(before: Task, now: datetime) -> Task:
        after = progress.host_reported(before, reports[before.attempt.id], now)
        if starts.has_just_started(before, after):
            started.append(after)
        return after

    await store.advance(database, list(reports), decide)
    for task in started:
        starts.note_start(task)
