"""Telling hosts to start and stop attempts, and hearing what came of that."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from skerry.gateway.v1.internal_pb2 import AttemptReports, Command, SendCommandsRequest, Stop
from skerry_chassis.database import Database
from skerry_chassis.work import Batch
from skerry_runs import progress, store
from skerry_runs.launch import start_of
from skerry_runs.model import HOST_DEADLINES, Queue, Status, Task
from skerry_runs.specs import Specs

if TYPE_CHECKING:
    from skerry.gateway.v1.internal_pb2_grpc import HostServiceAsyncStub

CALL_BYTES = 2 * 2**20


class Dispatcher:
    def __init__(
        self, database: Database, specs: Specs, gateway: "HostServiceAsyncStub", log_limit: int
    ) -> None:
        self._database = database
        self._specs = specs
        self._gateway = gateway
        self._log_limit = log_limit

    async def dispatch(self, batch: Batch) -> None:
        tasks = {
            task.attempt.id: task
            for task in await store.tasks_of_attempts(self._database, batch.keys)
            if progress.owed(task.attempt) is Queue.DISPATCH
        }
        errors: dict[str, str] = {}
        for request in _requests(await self._commands(list(tasks.values()))):
            errors.update((await self._gateway.SendCommands(request)).errors)
        for item in batch.items:
            if item.key in errors:
                item.retry()
            elif item.key in tasks:
                item.revisit(HOST_DEADLINES[tasks[item.key].attempt.status].total_seconds())
        # One failure is usually an agent being restarted, which is not worth a word.
        if stuck := [item.key for item in batch.items if item.key in errors and item.failures]:
            await store.advance(
                self._database,
                stuck,
                lambda task, now: progress.host_not_reached(task, errors[task.attempt.id], now),
            )

    async def _commands(self, tasks: Sequence[Task]) -> list[Command]:
        starting = [task.run for task in tasks if task.attempt.status is Status.PROVISIONING]
        spec_of = await self._specs.of_runs(starting)
        commands = []
        for task in tasks:
            command = Command(
                instance_id=task.attempt.instance_id or "", attempt_id=task.attempt.id
            )
            if task.attempt.status is Status.PROVISIONING:
                command.start.CopyFrom(start_of(task, spec_of[task.run.id], self._log_limit))
            else:
                command.stop.CopyFrom(Stop(abort=task.attempt.abort))
            commands.append(command)
        return commands


def _requests(commands: Sequence[Command]) -> Iterator[SendCommandsRequest]:
    request, size = SendCommandsRequest(), 0
    for command in commands:
        if request.commands and size + command.ByteSize() > CALL_BYTES:
            yield request
            request, size = SendCommandsRequest(), 0
        request.commands.append(command)
        size += command.ByteSize()
    if request.commands:
        yield request


async def record_attempt_reports(database: Database, batch: AttemptReports) -> None:
    # A start and an end may share a batch. The end says all that the start does.
    in_order = sorted(batch.reports, key=lambda report: report.HasField("exit"))
    reports = {report.attempt_id: report for report in in_order}
    await store.advance(
        database,
        list(reports),
        lambda task, now: progress.host_reported(task, reports[task.attempt.id], now),
    )
