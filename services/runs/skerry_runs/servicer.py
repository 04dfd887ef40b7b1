"""The public RunService."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Protocol

import grpc

from skerry.fleets.v1.plan_pb2 import Plan
from skerry.runs.v1 import runs_pb2 as api
from skerry.runs.v1.runs_pb2_grpc import RunServiceServicer
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis import tracing
from skerry_chassis.access import current_user
from skerry_chassis.configuration import check_request_id
from skerry_chassis.database import Database
from skerry_chassis.errors import ApiError, invalid, quoted
from skerry_chassis.paging import Page
from skerry_runs import crew_store, pictures, progress, store
from skerry_runs.admission import Admission
from skerry_runs.costs import Cost, Costs
from skerry_runs.logs import Logs
from skerry_runs.model import FINISHED, Attempt, Job, Run
from skerry_runs.pictures import Picture
from skerry_runs.planning import Planner
from skerry_runs.serving import stop_for_user
from skerry_runs.settings import Addresses
from skerry_runs.specs import Specs
from skerry_runs.updates import Updates
from skerry_runs.views import add_cost, show_attempt, show_event, show_job, show_revision, show_run

# More than any run has, so that a job's replica and node make one number.
_NODES = 10_000


class NamesRun(Protocol):
    project: str
    name: str


RUNS_IN_A_TURN = 4


@dataclass(eq=False)
class RunServicer(RunServiceServicer):
    database: Database
    specs: Specs
    admission: Admission
    updates: Updates
    planner: Planner
    costs: Costs
    logs: Logs
    addresses: Addresses

    async def ApplyRun(self, request: api.ApplyRunRequest, context: object) -> api.Run:
        run = await self._show(*await self.admission.apply(request, current_user.get()))
        tracing.describe_call(
            {"skerry.project": run.project, "skerry.run.id": run.id, "skerry.run.name": run.name}
        )
        return run

    async def PlanRun(self, request: api.PlanRunRequest, context: object) -> Plan:
        return await self.planner.plan(request, current_user.get())

    async def ExplainRun(self, request: api.ExplainRunRequest, context: object) -> Plan:
        return await self.planner.explain(await self._find(request))

    async def GetRun(self, request: api.GetRunRequest, context: object) -> api.Run:
        return await self._show(await self._find(request))

    async def ListRuns(self, request: api.ListRunsRequest, context: object) -> api.ListRunsResponse:
        page = Page(request, store.NEWEST, request.project, request.active_only)
        found = await pictures.page(
            self.database, request.project, request.active_only, page.after, page.fetch
        )
        shown, token = page.cut(found, lambda one: one.position)
        # Metering works on the costs while we make the page.
        asking = asyncio.create_task(self.costs.of(shown))
        reply = api.ListRunsResponse(next_page_token=token)
        for position, one in enumerate(shown):
            if position % RUNS_IN_A_TURN == 0:
                await asyncio.sleep(0)
            show_run(one, None, self.addresses, make=reply.runs.add)
        costs = await asking
        for run in reply.runs:
            add_cost(run, costs.get(run.id))
        return reply

    async def WatchRun(
        self, request: api.WatchRunRequest, context: object
    ) -> AsyncIterator[api.Run]:
        run, sent = (await self._find(request)).run, None
        spec = None if run.steered else await self.specs.of_run(run)
        with self.database.signals.subscribe(store.run_topic(run.id)) as changes:
            while True:
                picture = await pictures.again(self.database, run.id)
                if picture != sent:
                    yield await self._show(sent := picture, spec)
                if picture.run.status in FINISHED:
                    return
                await changes.wait()

    async def StopRun(self, request: api.StopRunRequest, context: object) -> api.Run:
        found, user = await self._find(request), current_user.get().name
        if found.run.steered:
            end = partial(stop_for_user, user=user, abort=request.abort)
            await crew_store.change(self.database, [found.run.id], end)
            return await self._show(await pictures.again(self.database, found.run.id))
        stop = partial(progress.stop, user=user, abort=request.abort)
        (task,) = await store.advance(self.database, [found.attempts[0].id], stop)
        return await self._show(Picture(task.run, jobs={task.job: [task.attempt]}))

    async def RollbackRun(self, request: api.RollbackRunRequest, context: object) -> api.Run:
        check_request_id(request.request_id)
        run = (await self._find(request)).run
        await self.admission.roll_back(run, request, current_user.get())
        return await self._show(await pictures.again(self.database, run.id))

    async def ListRevisions(
        self, request: api.ListRevisionsRequest, context: object
    ) -> api.ListRevisionsResponse:
        run = (await self._find(request)).run
        page = Page(request, 2**31 - 1, run.id)
        found = await self.specs.page(run.id, page.after, page.fetch)
        rows, token = page.cut(found, lambda row: row[0].revision)
        revisions = [show_revision(run, *row) for row in rows]
        return api.ListRevisionsResponse(revisions=revisions, next_page_token=token)

    async def ListJobs(self, request: api.ListJobsRequest, context: object) -> api.ListJobsResponse:
        run = (await self._find(request)).run
        page = Page(request, 0, run.id)
        replica, node = divmod(page.after, _NODES)
        found = await pictures.jobs_from(self.database, run.id, replica, node, page.fetch)
        rows, token = page.cut(found, lambda row: row[0].replica * _NODES + row[0].node + 1)
        cost = await self._cost(Picture(run, jobs={job: [attempt] for job, attempt in rows}))
        jobs = [show_job(job, [attempt], cost) for job, attempt in rows]
        return api.ListJobsResponse(jobs=jobs, next_page_token=token)

    async def ListAttempts(
        self, request: api.ListAttemptsRequest, context: object
    ) -> api.ListAttemptsResponse:
        picture = await self._find(request)
        run = picture.run
        job, _ = await self._job(run, _replica_meant(request, picture), request.node)
        page = Page(request, 0, job.id)
        found = await pictures.attempts_after(self.database, job.id, page.after, page.fetch)
        rows, token = page.cut(found, lambda attempt: attempt.number)
        cost = await self._cost(Picture(run, jobs={job: list(rows)}))
        attempts = [show_attempt(attempt, cost) for attempt in rows]
        return api.ListAttemptsResponse(attempts=attempts, next_page_token=token)

    async def StreamLogs(
        self, request: api.StreamLogsRequest, context: object
    ) -> AsyncIterator[api.LogChunk]:
        if request.offset < 0:
            raise invalid("offset", "must not be negative; 0 is the start of the log")
        picture = await self._find(request)
        if request.follow and not picture.jobs:
            picture = await self._await_job(picture.run)
        job, attempt = await self._job(picture.run, _replica_meant(request, picture), request.node)
        if not 0 <= request.attempt <= attempt.number:
            message = (
                f"Run {picture.run.name} has no attempt {request.attempt}. "
                f"Its latest is {attempt.number}."
            )
            raise ApiError(grpc.StatusCode.NOT_FOUND, "ATTEMPT_NOT_FOUND", message)
        if request.attempt not in (0, attempt.number):
            (attempt,) = await pictures.attempts_after(
                self.database, job.id, request.attempt - 1, 1
            )
        async for chunk in self.logs.stream(attempt, request.offset, request.follow):
            yield chunk

    async def ListEvents(
        self, request: api.ListEventsRequest, context: object
    ) -> api.ListEventsResponse:
        run_id = (await self._find(request)).run.id if request.name else None
        page = Page(request, store.NEWEST, request.project, run_id)
        found = await store.list_events(
            self.database, request.project, run_id, page.after, page.fetch
        )
        rows, token = page.cut(found, itemgetter(0))
        events = [show_event(event) for _, event in rows]
        return api.ListEventsResponse(events=events, next_page_token=token)

    async def _find(self, request: NamesRun) -> Picture:
        if not request.name:
            raise invalid("name", "is missing; give a run's name or ID")
        found = await pictures.find(self.database, request.project, request.name.lower())
        if found is None:
            message = (
                f"Project {request.project} has no run {quoted(request.name)}. "
                "`skerry ps -a` lists its runs."
            )
            raise ApiError(grpc.StatusCode.NOT_FOUND, "RUN_NOT_FOUND", message)
        return found

    async def _await_job(self, run: Run) -> Picture:
        with self.database.signals.subscribe(store.run_topic(run.id)) as changes:
            while True:
                picture = await pictures.again(self.database, run.id)
                if picture.jobs or picture.run.status in FINISHED:
                    return picture
                await changes.wait()

    async def _job(self, run: Run, replica: int, node: int) -> tuple[Job, Attempt]:
        for job, attempt in await pictures.jobs_from(self.database, run.id, replica, node, 1):
            if (job.replica, job.node) == (replica, node):
                return job, attempt
        message = (
            f"Run {run.name} has no job at replica {replica}, node {node}. "
            f"`skerry get {run.name}` lists its jobs."
        )
        raise ApiError(grpc.StatusCode.NOT_FOUND, "JOB_NOT_FOUND", message)

    async def _show(self, picture: Picture, spec: RunSpec | None = None) -> api.Run:
        picture = await pictures.with_history(self.database, picture)
        spec = spec or await self.specs.of_run(picture.run)
        return show_run(picture, await self._cost(picture), self.addresses, spec)

    async def _cost(self, picture: Picture) -> Cost | None:
        return (await self.costs.of([picture])).get(picture.run.id)


def _replica_meant(
    request: api.ListAttemptsRequest | api.StreamLogsRequest, picture: Picture
) -> int:
    if request.HasField("replica"):
        return request.replica
    return next((job.replica for job in picture.jobs if job.wanted), 0)
