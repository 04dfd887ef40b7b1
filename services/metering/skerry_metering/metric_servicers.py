"""Taking in samples, and listing them."""

import asyncio
from operator import itemgetter

from skerry.metering.v1.internal_pb2 import RecordReadingsRequest, RecordReadingsResponse
from skerry.metering.v1.internal_pb2_grpc import ReadingServiceServicer
from skerry.metering.v1.metrics_pb2 import JobMetrics, ListJobMetricsRequest, ListJobMetricsResponse
from skerry.metering.v1.metrics_pb2_grpc import MetricServiceServicer
from skerry_chassis.database import Database
from skerry_chassis.errors import invalid, quoted
from skerry_chassis.ids import is_id
from skerry_chassis.memory import Memory
from skerry_chassis.paging import DEFAULT_PAGE_SIZE, Page
from skerry_metering import exposition, sample_store
from skerry_metering.ledger import Span

DEFAULT_SAMPLES = 60
MOST_SAMPLES = 2000
SAMPLES_IN_A_PAGE = 4000


class ReadingServicer(ReadingServiceServicer):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._spans: Memory[Span] = Memory()

    async def RecordReadings(
        self, request: RecordReadingsRequest, context: object
    ) -> RecordReadingsResponse:
        # In a thread, so that no job's metrics delay a cost.
        await asyncio.to_thread(exposition.judge_all, readings := list(request.readings))
        await sample_store.record(self._database, readings, self._spans)
        return RecordReadingsResponse()


class MetricServicer(MetricServiceServicer):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def ListJobMetrics(
        self, request: ListJobMetricsRequest, context: object
    ) -> ListJobMetricsResponse:
        if not is_id(request.run_id):
            raise invalid(
                "run_id", f"{quoted(request.run_id)} is not a run's ID; GetRun returns it"
            )
        if request.sample_count < 0:
            raise invalid("sample_count", f"must not be negative; use 1 to {MOST_SAMPLES}")
        count = min(request.sample_count or DEFAULT_SAMPLES, MOST_SAMPLES)
        request.page_size = min(request.page_size or DEFAULT_PAGE_SIZE, SAMPLES_IN_A_PAGE // count)
        page = Page(request, -1, request.run_id)
        found = await sample_store.of_run(
            self._database, request.project, request.run_id, count, page.after, page.fetch
        )
        rows, token = page.cut(found, itemgetter(0))
        jobs = [
            JobMetrics(
                replica=latest.replica,
                node=latest.node,
                attempt_id=latest.attempt_id,
                samples=samples,
                scrape_error=latest.scrape_error,
            )
            for _, latest, samples in rows
            if samples
        ]
        return ListJobMetricsResponse(jobs=jobs, next_page_token=token)
