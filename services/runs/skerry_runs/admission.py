"""Turning ApplyRun calls into stored runs, a batch at a time."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

import grpc

from skerry.fleets.v1.internal_pb2 import CheckAllocationsRequest
from skerry.gateway.v1.gateway_pb2 import User
from skerry.runs.v1.runs_pb2 import ApplyRunRequest
from skerry.runs.v1.spec_pb2 import RUN_TYPE_TASK, RunSpec
from skerry_chassis.batching import Batcher
from skerry_chassis.configuration import spec_of
from skerry_chassis.database import Database
from skerry_chassis.errors import ApiError, reused_request_id
from skerry_chassis.ids import new_id
from skerry_chassis.sealing import Sealer
from skerry_chassis.times import utc_now
from skerry_runs import progress, store
from skerry_runs.capacity import allocation_request
from skerry_runs.launch import uploads_of
from skerry_runs.model import Attempt, Job, Run, Task
from skerry_runs.requirements import Requirements
from skerry_runs.specs import Specs

if TYPE_CHECKING:
    from skerry.fleets.v1.internal_pb2_grpc import AllocationServiceAsyncStub

BATCH_SIZE = 100
# Long enough for fleets to be restarted.
CHECK_SECONDS = 10


@dataclass(frozen=True)
class _Application:
    new: store.NewTask
    spec: RunSpec


class Admission:
    def __init__(
        self,
        database: Database,
        sealer: Sealer,
        specs: Specs,
        requirements: Requirements,
        fleets: "AllocationServiceAsyncStub",
    ) -> None:
        self._database = database
        self._sealer = sealer
        self._specs = specs
        self._requirements = requirements
        self._fleets = fleets
        self._batcher: Batcher[_Application, None] = Batcher(self._admit, BATCH_SIZE)

    async def run(self) -> NoReturn:
        await self._batcher.run()

    async def apply(self, request: ApplyRunRequest, user: User) -> tuple[Task, RunSpec]:
        spec = await spec_of(request, RunSpec)
        digest = self._sealer.digest(spec.SerializeToString(deterministic=True))
        spec.name = (
            spec.name or f"{'task' if spec.type == RUN_TYPE_TASK else 'dev'}-{secrets.token_hex(4)}"
        )
        task = new_task(request.project, user, spec)
        new = store.NewTask(
            task,
            self._specs.seal(task.run, spec),
            request.request_id or None,
            digest,
            uploads_of(spec),
        )
        try:
            await self._requirements.check(request.project, spec)
            await self._batcher.submit(_Application(new, spec))
        except ApiError:
            # A repeated call gets its run, whatever would be said of a new one.
            if (earlier := await self._earlier(new)) is None:
                raise
            task, spec.name = earlier, earlier.run.name
        return task, spec

    async def _admit(self, batch: list[_Application]) -> list[ApiError | None]:
        refusals = await self._refusals(batch)
        fitting = [one.new for one, refusal in zip(batch, refusals, strict=True) if not refusal]
        added = await self._add(fitting)
        return [
            None if one.new.task.run.id in added else _refused(one.new.task.run, refusal)
            for one, refusal in zip(batch, refusals, strict=True)
        ]

    async def _add(self, new: Sequence[store.NewTask]) -> set[str]:
        """Returns the IDs of the runs added. A clash is rare, and is then found by halving."""
        if await store.add_tasks(self._database, new):
            return {one.task.run.id for one in new}
        half = len(new) // 2
        return await self._add(new[:half]) | await self._add(new[half:]) if half else set()

    async def _refusals(self, batch: list[_Application]) -> Sequence[str]:
        requests = [allocation_request(one.new.task, one.spec) for one in batch]
        check = CheckAllocationsRequest(requests=requests)
        return (await self._fleets.CheckAllocations(check, timeout=CHECK_SECONDS)).refusals

    async def _earlier(self, new: store.NewTask) -> Task | None:
        project = new.task.run.project
        found = new.request_id and await store.find_request(self._database, project, new.request_id)
        if not found:
            return None
        run_id, digest = found
        if digest != new.request_digest:
            raise reused_request_id()
        return await store.find_task(self._database, project, run_id)


def new_task(project: str, user: User, spec: RunSpec) -> Task:
    now = utc_now()
    run = Run(
        new_id(),
        project,
        spec.name,
        user.name,
        spec.type,
        revision=1,
        create_time=now,
        by_admin=user.admin,
    )
    job = Job(new_id(), run.id, run.revision)
    attempt = Attempt(new_id(), job.id, run.id, number=1, create_time=now)
    return progress.applied(Task(run, job, attempt), now)


def _refused(run: Run, refusal: str) -> ApiError:
    if refusal:
        return ApiError(grpc.StatusCode.FAILED_PRECONDITION, "NO_FLEET_FITS", refusal)
    message = (
        f"Run {run.name} is still active. Wait for it, stop it with `skerry stop {run.name}`, "
        "or use another name."
    )
    return ApiError(grpc.StatusCode.ALREADY_EXISTS, "RUN_ACTIVE", message)
