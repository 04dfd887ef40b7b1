"""Changing an active service: applying a file to it, and rolling it back."""

from dataclasses import dataclass, replace

import grpc

from skerry.gateway.v1.gateway_pb2 import User
from skerry.runs.v1.runs_pb2 import RollbackRunRequest
from skerry.runs.v1.spec_pb2 import RUN_TYPE_SERVICE, RunSpec
from skerry_chassis.database import Database
from skerry_chassis.errors import ApiError, reused_request_id
from skerry_chassis.transaction import Transaction
from skerry_runs import pictures, revising, store
from skerry_runs.applications import Application
from skerry_runs.crew import Crew
from skerry_runs.crew_store import Crews
from skerry_runs.model import Queue, Revision, Run, Service
from skerry_runs.rollbacks import return_to
from skerry_runs.serving import Serving
from skerry_runs.specs import Specs


@dataclass(frozen=True)
class Updates:
    database: Database
    specs: Specs

    async def active_service(self, project: str, spec: RunSpec) -> Run | None:
        """The one that applying the spec would change."""
        if spec.type != RUN_TYPE_SERVICE:
            return None
        found = await pictures.find(self.database, project, spec.name)
        return found.run if found and found.service and not found.run.outcome else None

    async def apply(self, run_id: str, new: Application) -> str | None:
        """Returns the ID of the run that it applied to, or nothing if that has ended meanwhile."""
        async with self.database.transaction() as tx:
            crews = Crews(tx)
            (crew,) = await crews.lock([run_id])
            if earlier := await _repeated(tx, crew.run, new.request_id, new.digest):
                return earlier
            if crew.service is None or crew.run.outcome:
                return None
            if keys := revising.changed_keys(await self.specs.of_run(crew.run, tx), new.spec):
                self._change(tx, crew, crew.service, new, keys)
                crews.save(crew)
                tx.wake(Queue.STEER, run_id)
        return run_id

    async def admins_target(self, run: Run, number: int) -> RunSpec | None:
        """The spec that a rollback would return to, if an admin applied it."""
        if run.outcome or number == run.revision:
            return None
        async with self.database.transaction() as tx:
            found = await self._find_target(tx, run, number)
        return found[1] if found and found[0].by_admin else None

    async def roll_back(self, run_id: str, request: RollbackRunRequest, user: User) -> None:
        digest = f"rollback {run_id} {request.revision}".encode()
        async with self.database.transaction() as tx:
            crews = Crews(tx)
            (crew,) = await crews.lock([run_id])
            if await _repeated(tx, run := crew.run, request.request_id, digest):
                return
            if crew.service is None or run.outcome:
                message = f"Run {run.name} is not an active service. Apply a file to start one."
                raise ApiError(grpc.StatusCode.FAILED_PRECONDITION, "NOT_A_SERVICE", message)
            if request.revision == run.revision:
                return
            target = await self._target(tx, run, request.revision)
            serving = Serving(crew, crew.service, await self.specs.of_run(run, tx))
            return_to(tx, self.specs, serving, *target)
            crew.run = replace(crew.run, by_admin=crew.run.by_admin and user.admin)
            words = f"Rolling back from revision {run.revision} to {crew.run.revision}."
            crew.note(words, user.name)
            crews.save(crew)
            tx.wake(Queue.STEER, run_id)

    def _change(
        self, tx: Transaction, crew: Crew, service: Service, new: Application, keys: list[str]
    ) -> None:
        user, by_admin = new.task.run.user_name, new.task.run.by_admin
        crew.run = replace(crew.run, trace=new.task.run.trace)
        if revising.needs_rollout(keys):
            number = service.latest_revision + 1
            service = revising.with_rollout(service, crew.run.revision)
            service = replace(service, latest_revision=number)
            crew.run = replace(crew.run, revision=number, by_admin=by_admin)
            revision = Revision(crew.run.id, number, crew.now, user, by_admin, " ".join(keys))
            self.specs.add(tx, revision, new.spec)
            crew.note(f"Applied revision {number}, which changes {', '.join(keys)}.", user)
        else:
            crew.run = replace(crew.run, by_admin=by_admin)
            self.specs.replace(tx, crew.run, new.spec)
            crew.note(f"Changed {', '.join(keys)} in place.", user)
        crew.service = revising.with_spec(service, new.spec)

    async def _find_target(
        self, tx: Transaction, run: Run, number: int
    ) -> tuple[Revision, RunSpec] | None:
        specs = self.specs
        return await (specs.find(tx, run.id, number) if number else specs.last_good(tx, run))

    async def _target(self, tx: Transaction, run: Run, number: int) -> tuple[Revision, RunSpec]:
        if found := await self._find_target(tx, run, number):
            return found
        listing = f"`skerry revisions {run.name}` lists them."
        if number:
            message = f"Service {run.name} has no revision {number}. {listing}"
            raise ApiError(grpc.StatusCode.NOT_FOUND, "REVISION_NOT_FOUND", message)
        message = f"Service {run.name} has no good revision before {run.revision}. {listing}"
        raise ApiError(grpc.StatusCode.FAILED_PRECONDITION, "NO_EARLIER_REVISION", message)


async def _repeated(tx: Transaction, run: Run, request_id: str, digest: bytes) -> str | None:
    """The run that this very call has changed before. If there is none, the call is recorded."""
    found = await store.find_request(tx, run.project, request_id)
    if found and found[1] != digest:
        raise reused_request_id()
    if not found and not run.outcome:
        store.add_request(tx, run, request_id, digest)
    return found[0] if found else None
