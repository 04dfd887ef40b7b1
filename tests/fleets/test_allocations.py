"""Booking and releasing, on real PostgreSQL."""

from datetime import timedelta

import pytest

from skerry.fleets.v1 import internal_pb2 as internal
from skerry.gateway.v1.internal_pb2 import HostFacts, HostReports, HostState
from skerry.metering.v1.internal_pb2 import Span
from skerry_chassis.feed import Feed
from skerry_chassis.ids import new_id
from skerry_chassis.times import to_timestamp, utc_now
from skerry_chassis.work import Worker
from skerry_fleets import queues, store
from skerry_fleets.allocation_servicer import AllocationServicer
from skerry_fleets.hosts import record_host_reports
from skerry_fleets.local_fleet import configure_local_fleet
from skerry_fleets.model import InstancePhase
from skerry_fleets.scheduler import schedule
from tests.support.services import queued


class Fleets:
    """The local fleet, with a host of two CPUs at $3 an hour."""

    def __init__(self, database):
        self.database = database
        self.servicer = AllocationServicer(database, Feed())

    async def enrol(self):
        await configure_local_fleet(self.database, 3 * 10**9)
        self.instance_id = (await self.host()).instance.id
        state = HostState(
            instance_id=self.instance_id, connected=HostFacts(cpus=2, memory_bytes=2**30)
        )
        await record_host_reports(self.database, HostReports(hosts=[state]))

    async def host(self):
        return (await store.hosts_of_projects(self.database, {"main"}))[0]

    async def create(self, allocation_id):
        everything = {"cpu": {"count": {"min": 2}}, "memory": {"min_gb": 1}}
        request = internal.AllocationRequest(
            id=allocation_id, project="main", run_id=new_id(), resources=everything
        )
        await self.servicer.CreateAllocations(
            internal.CreateAllocationsRequest(requests=[request]), None
        )
        await self.schedule()

    async def release(self, allocation_id):
        await self.servicer.ReleaseAllocations(
            internal.ReleaseAllocationsRequest(ids=[allocation_id]), None
        )
        await self.schedule()

    async def confirm_stop(self, allocation_id, time, instance_id=None):
        reports = HostReports()
        report = reports.attempts.add(
            attempt_id=allocation_id, instance_id=instance_id or self.instance_id
        )
        report.exit.time.CopyFrom(to_timestamp(time))
        await record_host_reports(self.database, reports)
        await self.schedule()

    async def schedule(self):
        await Worker(self.database, queues.SCHEDULER, schedule).run_once()

    async def told(self, allocation_id):
        payload = (await queued(self.database, queues.UPDATES))[allocation_id]
        return internal.AllocationUpdate.FromString(payload).WhichOneof("state")

    async def spans(self):
        payloads = await queued(self.database, queues.USAGE)
        return {key: Span.FromString(payload) for key, payload in payloads.items()}


@pytest.fixture
async def fleets(open_database):
    fleets = Fleets(await open_database("fleets"))
    await fleets.enrol()
    return fleets


async def test_a_repeated_request_books_once(fleets):
    key = new_id()

    await fleets.create(key)
    await fleets.create(key)

    span = (await fleets.spans())[key]
    assert (await fleets.told(key), (await fleets.host()).job_count) == ("granted", 1)
    assert (span.rate_nanos, span.share_ppb, span.HasField("end_time")) == (3 * 10**9, 10**9, False)


async def test_a_release_that_overtakes_its_request_leaves_a_tombstone(fleets):
    key = new_id()

    await fleets.release(key)
    await fleets.create(key)

    assert (await fleets.told(key), (await fleets.host()).job_count) == ("withdrawn", 0)
    assert key not in await fleets.spans()


async def test_capacity_is_free_only_when_its_own_host_confirms_the_stop(fleets):
    first, second, ended = new_id(), new_id(), utc_now() + timedelta(minutes=1)
    await fleets.create(first)
    await fleets.create(second)

    await fleets.release(first)
    await fleets.confirm_stop(first, ended, instance_id=new_id())
    assert await fleets.told(second) == "waiting"

    await fleets.confirm_stop(first, ended)
    await fleets.confirm_stop(first, ended + timedelta(hours=1))
    assert (await fleets.told(second), (await fleets.host()).job_count) == ("granted", 1)
    assert (await fleets.spans())[first].end_time == to_timestamp(ended)


async def test_a_new_price_closes_the_instances_span_and_opens_another(fleets):
    await configure_local_fleet(fleets.database, 3 * 10**9)
    await configure_local_fleet(fleets.database, 5 * 10**9)

    old, new = sorted((await fleets.spans()).values(), key=lambda span: span.rate_nanos)
    assert (old.end_time, new.rate_nanos) == (new.start_time, 5 * 10**9)
    assert not new.HasField("end_time")


async def test_a_fleet_that_is_switched_off_and_on_again_keeps_its_instance(fleets):
    await configure_local_fleet(fleets.database, None)
    assert await store.find_fleet(fleets.database, "main", "local") is None

    await configure_local_fleet(fleets.database, 3 * 10**9)

    instance = (await fleets.host()).instance
    assert (instance.id, instance.phase) == (fleets.instance_id, InstancePhase.READY)
    assert await store.find_fleet(fleets.database, "main", "local")
