"""Booking and releasing, on real PostgreSQL."""

from datetime import timedelta

import asyncpg
import pytest
from sqlalchemy import select

from skerry.fleets.v1 import internal_pb2 as internal
from skerry.fleets.v1.fleets_pb2 import ListFleetsRequest
from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.gateway.v1.internal_pb2 import HostReports, HostState
from skerry.metering.v1.internal_pb2 import Span
from skerry_chassis.errors import ApiError
from skerry_chassis.feed import Feed
from skerry_chassis.ids import new_id
from skerry_chassis.sealing import Sealer
from skerry_chassis.tables import work
from skerry_chassis.times import from_timestamp, to_timestamp, utc_now
from skerry_chassis.work import Worker
from skerry_fleets import fleet_servicer, queues, store
from skerry_fleets.allocation_servicer import AllocationServicer
from skerry_fleets.host_reports import record_host_reports
from skerry_fleets.inventory import Inventory
from skerry_fleets.model import Allocation, AllocationPhase, InstancePhase
from skerry_fleets.registry import Registry
from skerry_fleets.scheduler import Scheduler
from skerry_fleets.vault import Vault
from tests.fleets.hosts import facts, request
from tests.support.services import queued


class Fleets:
    """A fleet of one host with one GPU, at $3 an hour."""

    def __init__(self, database):
        self.database = database
        self.servicer = AllocationServicer(database, Feed(), None)
        self.registry = Registry(database, Vault(database, Sealer(b"k" * 32)))

    async def apply(self, *hostnames, name="pool", price="3", request_id=""):
        hosts = [{"hostname": hostname} for hostname in hostnames]
        login = {"user": "me", "ssh_key": {"private": "key"}, "hosts": hosts}
        spec = FleetSpec(name=name, price_usd=price, ssh_config=login)
        return await self.registry.apply("main", "admin", spec, request_id)

    async def hosts(self):
        return await store.hosts_of_projects(self.database, {"main"})

    async def host(self):
        return (await self.hosts())[0]

    async def hear(self, **state):
        instance = (await self.host()).instance
        news = HostState(instance_id=instance.id, version=instance.access_version, **state)
        await record_host_reports(self.database, HostReports(hosts=[news]))
        await self.schedule()

    async def create(self, key=None):
        wanted = request(key or new_id(), gpu="1", run_id=new_id())
        await self.servicer.CreateAllocations(
            internal.CreateAllocationsRequest(requests=[wanted]), None
        )
        await self.schedule()
        return wanted.id

    async def release(self, key):
        await self.servicer.ReleaseAllocations(internal.ReleaseAllocationsRequest(ids=[key]), None)
        await self.schedule()

    async def confirm_stop(self, key, time, instance_id=None):
        reports = HostReports()
        report = reports.attempts.add(
            attempt_id=key, instance_id=instance_id or (await self.host()).instance.id
        )
        report.exit.time.CopyFrom(to_timestamp(time))
        await record_host_reports(self.database, reports)
        await self.schedule()

    async def schedule(self):
        await Worker(
            self.database, queues.SCHEDULER, Scheduler(self.database, Inventory(), None).place
        ).run_once()

    async def told(self, key):
        update = internal.AllocationUpdate.FromString(
            (await queued(self.database, queues.UPDATES))[key]
        )
        return "lost" if update.HasField("lost") else update.WhichOneof("state")

    async def spans(self):
        payloads = await queued(self.database, queues.USAGE)
        return {key: Span.FromString(payload) for key, payload in payloads.items()}


@pytest.fixture
async def fleets(open_database):
    fleets = Fleets(await open_database("fleets"))
    await fleets.apply("a")
    assert await fleets.spans() == {}, "a host that has never answered costs nothing"
    await fleets.hear(connected=facts(gpus=1))
    return fleets


async def test_a_repeated_request_books_once(fleets):
    key = await fleets.create()
    await fleets.create(key)

    span = (await fleets.spans())[key]
    assert (await fleets.told(key), (await fleets.host()).job_count) == ("granted", 1)
    assert (span.rate_nanos, span.share_ppb, span.HasField("end_time")) == (3 * 10**9, 10**9, False)


async def test_a_request_that_waits_is_looked_at_again_with_no_news(fleets):
    passes = select(work.c.key).where(work.c.queue == queues.SCHEDULER)
    await fleets.create()
    assert await fleets.database.execute(passes) == []

    await fleets.create()

    assert await fleets.database.execute(passes) == [["pass"]]


@pytest.mark.parametrize(("limit", "pages"), [(1, "b c pool"), (4, "b,c pool"), (5, "b,c,pool")])
async def test_a_page_of_fleets_ends_before_it_has_too_many_instances(
    fleets, monkeypatch, limit, pages
):
    monkeypatch.setattr(fleet_servicer, "INSTANCES_PER_PAGE", limit)
    for name in "bc":
        await fleets.apply(f"{name}1", f"{name}2", name=name)
    servicer, found, token = fleet_servicer.FleetServicer(fleets.database, *[None] * 5), [], ""

    while token or not found:
        page = await servicer.ListFleets(ListFleetsRequest(project="main", page_token=token), None)
        found.append(",".join(fleet.name for fleet in page.fleets))
        token = page.next_page_token

    assert " ".join(found) == pages


async def test_the_database_itself_refuses_a_second_holder(fleets):
    await fleets.create()
    second = Allocation(
        new_id(), AllocationPhase.HELD, utc_now(), instance_id=(await fleets.host()).instance.id
    )

    with pytest.raises(asyncpg.UniqueViolationError):
        async with fleets.database.transaction() as tx:
            store.hold_gpus(tx, second, ["g0"])


async def test_a_release_that_overtakes_its_request_leaves_a_tombstone(fleets):
    key = new_id()

    await fleets.release(key)
    await fleets.create(key)

    assert (await fleets.told(key), (await fleets.host()).job_count) == ("withdrawn", 0)
    assert key not in await fleets.spans()


async def test_a_gpu_is_free_only_when_its_own_host_confirms_the_stop(fleets):
    first, second, ended = (
        await fleets.create(),
        await fleets.create(),
        utc_now() + timedelta(minutes=1),
    )

    await fleets.release(first)
    await fleets.confirm_stop(first, ended, instance_id=new_id())
    assert await fleets.told(second) == "waiting"

    await fleets.confirm_stop(first, ended)
    await fleets.confirm_stop(first, ended + timedelta(hours=1))
    assert (await fleets.told(second), (await fleets.host()).held_gpus) == ("granted", {"g0"})
    assert (await fleets.spans())[first].end_time == to_timestamp(ended)


@pytest.mark.parametrize("ended_before_the_loss", [True, False])
async def test_a_lost_attempt_stops_costing_and_keeps_its_gpu(fleets, ended_before_the_loss):
    first, second, before = await fleets.create(), await fleets.create(), utc_now()
    await fleets.hear(unreachable="Closed.")
    assert await fleets.told(first) == "granted"

    await fleets.hear(unreachable="Closed.", lost=True)
    await fleets.hear(connected=facts(gpus=1))

    lost = (await fleets.spans())[first]
    assert (await fleets.told(first), await fleets.told(second), lost.end_estimated) == (
        "lost",
        "waiting",
        True,
    )
    await fleets.confirm_stop(first, before if ended_before_the_loss else utc_now())
    assert await fleets.told(second) == "granted"
    end = from_timestamp((await fleets.spans())[first].end_time)
    assert end == (before if ended_before_the_loss else from_timestamp(lost.end_time))


async def test_force_gives_up_only_on_a_host_that_is_unreachable(fleets):
    key, fleet = await fleets.create(), (await fleets.host()).fleet

    await fleets.registry.delete(fleet, "pool-0", force=True)
    assert ((await fleets.host()).instance.phase, await fleets.told(key)) == (
        InstancePhase.DRAINING,
        "granted",
    )

    await fleets.hear(unreachable="Closed.")
    await fleets.registry.delete(fleet, "pool-0", force=True)
    assert (await fleets.hosts(), await fleets.told(key)) == ([], "lost")
    assert all(span.HasField("end_time") for span in (await fleets.spans()).values())


async def test_a_new_price_closes_the_instances_span_and_opens_another(fleets):
    before = await fleets.host()
    await fleets.apply("a")
    assert await fleets.host() == before

    await fleets.apply("a", price="5")

    old, new = sorted((await fleets.spans()).values(), key=lambda span: span.rate_nanos)
    assert (old.end_time, new.rate_nanos) == (new.start_time, 5 * 10**9)
    assert not new.HasField("end_time")


async def test_applying_again_adds_drains_and_takes_back_hosts(fleets):
    async def phases():
        return {host.instance.name: host.instance.phase for host in await fleets.hosts()}

    await fleets.apply("b")
    assert await phases() == {"pool-0": "draining", "pool-1": "enrolling"}

    await fleets.apply("A", "b")
    assert await phases() == {"pool-0": "enrolling", "pool-1": "enrolling"}


async def test_a_host_is_in_one_fleet_and_a_request_id_acts_once(fleets):
    with pytest.raises(ApiError, match="already enrolled, in fleet pool"):
        await fleets.apply("a", name="second")

    made = await fleets.apply("b", name="", request_id="once")
    assert await fleets.apply("b", name="", request_id="once") == made
    with pytest.raises(ApiError, match="another configuration"):
        await fleets.apply("c", name="", request_id="once")
