"""Turning ApplyRun calls into stored runs, a batch at a time."""

import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

import grpc

from skerry.fleets.v1.internal_pb2 import CheckAllocationsRequest
from skerry.gateway.v1.gateway_pb2 import User
from skerry.runs.v1.runs_pb2 import ApplyRunRequest, RollbackRunRequest
from skerry.runs.v1.spec_pb2 import RUN_TYPE_SERVICE, RUN_TYPE_TASK, RunSpec
from skerry_chassis import tracing
from skerry_chassis.batching import Batcher
from skerry_chassis.configuration import spec_of
from skerry_chassis.database import Database
from skerry_chassis.errors import ApiError, reused_request_id
from skerry_chassis.sealing import Sealer
from skerry_runs import pictures, revising, store
from skerry_runs.applications import Application, add_all, new_task
from skerry_runs.capacity import allocation_request
from skerry_runs.model import Run
from skerry_runs.pictures import Picture
from skerry_runs.requirements import Requirements
from skerry_runs.specs import Specs
from skerry_runs.starts import traces_of
from skerry_runs.updates import Updates

if TYPE_CHECKING:
    from skerry.fleets.v1.internal_pb2_grpc import AllocationServiceAsyncStub

BATCH_SIZE = 100
# Long enough for fleets to be restarted.
CHECK_SECONDS = 10
_NAME_PREFIXES = {RUN_TYPE_TASK: "task", RUN_TYPE_SERVICE: "service"}


class Admission:
    def __init__(
        self,
        database: Database,
        sealer: Sealer,
        specs: Specs,
        requirements: Requirements,
        updates: Updates,
        fleets: "AllocationServiceAsyncStub",
    ) -> None:
        self._database = database
        self._sealer = sealer
        self._specs = specs
        self._requirements = requirements
        self._updates = updates
        self._fleets = fleets
        self._batcher: Batcher[Application, None] = Batcher(self._admit, BATCH_SIZE)

    async def run(self) -> NoReturn:
        await self._batcher.run()

    async def apply(self, request: ApplyRunRequest, user: User) -> tuple[Picture, RunSpec | None]:
        """Returns the spec too, where it is at hand."""
        spec = await spec_of(request, RunSpec)
        digest = self._sealer.digest(spec.SerializeToString(deterministic=True))
        spec.name = spec.name or f"{_NAME_PREFIXES.get(spec.type, 'dev')}-{secrets.token_hex(4)}"
        task = new_task(request.project, user, spec, tracing.place_of_call())
        new = Application(task, spec, request.request_id, digest)
        try:
            await self._requirements.check(request.project, spec)
            if changed := await self._change_service(new):
                return changed, None
            await self._batcher.submit(new)
        except ApiError as refusal:
            # A repeated call gets its run, whatever would be said of a new one.
            found = await self._earlier(new)
            if not found and refusal.reason == "RUN_ACTIVE":
                found = await self._change_service(new)  # Another call has just made it.
            if not found:
                raise
            return found, None
        return new.picture, spec

    async def roll_back(self, run: Run, request: RollbackRunRequest, user: User) -> None:
        if not user.admin and (spec := await self._updates.admins_target(run, request.revision)):
            as_member = Application(new_task(run.project, user, spec), spec, "", b"")
            if refusal := (await self._refusals([as_member]))[0]:
                raise _refused(run, refusal)
        await self._updates.roll_back(run.id, request, user)

    async def _change_service(self, new: Application) -> Picture | None:
        """Change the active service of that name, if there is one."""
        if new.spec.type == RUN_TYPE_SERVICE and (earlier := await self._earlier(new)):
            return earlier
        run = await self._updates.active_service(new.task.run.project, new.spec)
        if run is None:
            return None
        keys = revising.changed_keys(await self._specs.of_run(run), new.spec)
        # What an admin was allowed to start, as on the local fleet, a member may not be.
        loses_rights = bool(keys) and run.by_admin and not new.task.run.by_admin
        is_checked = revising.needs_rollout(keys) or loses_rights
        if is_checked and (refusal := (await self._refusals([new]))[0]):
            raise _refused(run, refusal)
        run_id = await self._updates.apply(run.id, new)
        return await pictures.again(self._database, run_id) if run_id else None

    async def _admit(self, batch: list[Application]) -> list[ApiError | None]:
        with tracing.stage("admission", size=len(batch)):
            tracing.follow(traces_of(one.task for one in batch))
            refusals = await self._refusals(batch)
            pairs = zip(batch, refusals, strict=True)
            added = await self._add([one for one, why in pairs if not why])
        return [
            None if one.task.run.id in added else _refused(one.task.run, refusal)
            for one, refusal in zip(batch, refusals, strict=True)
        ]

    async def _add(self, new: Sequence[Application]) -> set[str]:
        """Returns the IDs of the runs added. A clash is rare, and is then found by halving."""
        if await add_all(self._database, self._specs, new):
            return {one.task.run.id for one in new}
        half = len(new) // 2
        return await self._add(new[:half]) | await self._add(new[half:]) if half else set()

    async def _refusals(self, batch: list[Application]) -> Sequence[str]:
        requests = [allocation_request(one.task, one.spec) for one in batch]
        check = CheckAllocationsRequest(requests=requests)
        return (await self._fleets.CheckAllocations(check, timeout=CHECK_SECONDS)).refusals

    async def _earlier(self, new: Application) -> Picture | None:
        found = await store.find_request(self._database, new.task.run.project, new.request_id)
        if not found:
            return None
        run_id, digest = found
        if digest != new.digest:
            raise reused_request_id()
        return await pictures.again(self._database, run_id)


def _refused(run: Run, refusal: str) -> ApiError:
    if refusal:
        return ApiError(grpc.StatusCode.FAILED_PRECONDITION, "NO_FLEET_FITS", refusal)
    message = (
        f"Run {run.name} is still active. Wait for it, stop it with `skerry stop {run.name}`, "
        "or use another name."
    )
    return ApiError(grpc.StatusCode.ALREADY_EXISTS, "RUN_ACTIVE", message)
