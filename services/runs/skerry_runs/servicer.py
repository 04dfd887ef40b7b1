"""The public RunService."""

from collections.abc import AsyncIterator
from functools import partial
from operator import itemgetter
from typing import Protocol

import grpc

from skerry.fleets.v1.plan_pb2 import Plan
from skerry.runs.v1 import runs_pb2 as api
from skerry.runs.v1.runs_pb2_grpc import RunServiceServicer
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_chassis.access import current_user
from skerry_chassis.database import Database
from skerry_chassis.errors import ApiError, invalid, quoted
from skerry_chassis.paging import Page
from skerry_runs import progress, store
from skerry_runs.admission import Admission
from skerry_runs.costs import Cost, Costs
from skerry_runs.logs import Logs
from skerry_runs.model import FINISHED, Task
from skerry_runs.planning import Planner
from skerry_runs.specs import Specs
from skerry_runs.views import show_attempt, show_event, show_job, show_run


class NamesRun(Protocol):
    project: str
    name: str


class RunServicer(RunServiceServicer):
    def __init__(
        self,
        database: Database,
        specs: Specs,
        admission: Admission,
        planner: Planner,
        costs: Costs,
        logs: Logs,
    ) -> None:
        self._database = database
        self._specs = specs
        self._admission = admission
        self._planner = planner
        self._costs = costs
        self._logs = logs

    async def ApplyRun(self, request: api.ApplyRunRequest, context: object) -> api.Run:
        task, spec = await self._admission.apply(request, current_user.get())
        return show_run(task, await self._cost(task), spec)

    async def PlanRun(self, request: api.PlanRunRequest, context: object) -> Plan:
        return await self._planner.plan(request, current_user.get())

    async def ExplainRun(self, request: api.ExplainRunRequest, context: object) -> Plan:
        return await self._planner.explain(await self._find(request))

    async def GetRun(self, request: api.GetRunRequest, context: object) -> api.Run:
        task = await self._find(request)
        return show_run(task, await self._cost(task), await self._spec(task))

    async def ListRuns(self, request: api.ListRunsRequest, context: object) -> api.ListRunsResponse:
        page = Page(request, store.NEWEST, request.project, request.active_only)
        found = await store.list_tasks(
            self._database, request.project, request.active_only, page.after, page.fetch
        )
        rows, token = page.cut(found, itemgetter(0))
        tasks = [task for _, task in rows]
        costs = await self._costs.of(tasks)
        runs = [show_run(task, costs.get(task.run.id)) for task in tasks]
        return api.ListRunsResponse(runs=runs, next_page_token=token)

    async def WatchRun(
        self, request: api.WatchRunRequest, context: object
    ) -> AsyncIterator[api.Run]:
        first = await self._find(request)
        spec, sent = await self._spec(first), None
        with self._database.signals.subscribe(store.run_topic(first.run.id)) as changes:
            while True:
                (task,) = await store.tasks_of_attempts(self._database, [first.attempt.id])
                if task != sent:
                    yield show_run(task, await self._cost(task), spec)
                    sent = task
                if task.run.status in FINISHED:
                    return
                await changes.wait()

    async def StopRun(self, request: api.StopRunRequest, context: object) -> api.Run:
        found = await self._find(request)
        stop = partial(progress.stop, user=current_user.get().name, abort=request.abort)
        (task,) = await store.advance(self._database, [found.attempt.id], stop)
        return show_run(task, await self._cost(task), await self._spec(task))

    async def ListJobs(self, request: api.ListJobsRequest, context: object) -> api.ListJobsResponse:
        task = await self._find(request)
        page = Page(request, 0, task.run.id)
        jobs, token = page.cut([show_job(task, await self._cost(task))], lambda job: job.node)
        return api.ListJobsResponse(jobs=jobs, next_page_token=token)

    async def ListAttempts(
        self, request: api.ListAttemptsRequest, context: object
    ) -> api.ListAttemptsResponse:
        task = await self._find(request)
        _check_job(task, request.replica, request.node)
        page = Page(request, 0, task.job.id)
        found = [show_attempt(task, await self._cost(task))]
        attempts, token = page.cut(found, lambda attempt: attempt.number)
        return api.ListAttemptsResponse(attempts=attempts, next_page_token=token)

    async def StreamLogs(
        self, request: api.StreamLogsRequest, context: object
    ) -> AsyncIterator[api.LogChunk]:
        if request.offset < 0:
            raise invalid("offset", "must not be negative; 0 is the start of the log")
        task = await self._find(request)
        _check_job(task, request.replica, request.node)
        if request.attempt not in (0, task.attempt.number):
            message = (
                f"Run {task.run.name} has no attempt {request.attempt}. "
                f"Its latest is {task.attempt.number}."
            )
            raise ApiError(grpc.StatusCode.NOT_FOUND, "ATTEMPT_NOT_FOUND", message)
        async for chunk in self._logs.stream(task.attempt, request.offset, request.follow):
            yield chunk

    async def ListEvents(
        self, request: api.ListEventsRequest, context: object
    ) -> api.ListEventsResponse:
        run_id = (await self._find(request)).run.id if request.name else None
        page = Page(request, store.NEWEST, request.project, run_id)
        found = await store.list_events(
            self._database, request.project, run_id, page.after, page.fetch
        )
        rows, token = page.cut(found, itemgetter(0))
        events = [show_event(event) for _, event in rows]
        return api.ListEventsResponse(events=events, next_page_token=token)

    async def _find(self, request: NamesRun) -> Task:
        if not request.name:
            raise invalid("name", "is missing; give a run's name or ID")
        task = await store.find_task(self._database, request.project, request.name.lower())
        if task is None:
            message = (
                f"Project {request.project} has no run {quoted(request.name)}. "
                "`skerry ps -a` lists its runs."
            )
            raise ApiError(grpc.StatusCode.NOT_FOUND, "RUN_NOT_FOUND", message)
        return task

    async def _spec(self, task: Task) -> RunSpec:
        return (await self._specs.of_runs([task.run]))[task.run.id]

    async def _cost(self, task: Task) -> Cost | None:
        return (await self._costs.of([task])).get(task.run.id)


def _check_job(task: Task, replica: int, node: int) -> None:
    if (replica, node) != (task.job.replica, task.job.node):
        message = (
            f"Run {task.run.name} has no job at replica {replica}, node {node}. "
            f"Its one job is at replica {task.job.replica}, node {task.job.node}."
        )
        raise ApiError(grpc.StatusCode.NOT_FOUND, "JOB_NOT_FOUND", message)
