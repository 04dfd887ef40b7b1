"""All of fleets on real PostgreSQL, turned one step at a time under a clock that tests move."""

import contextlib
from datetime import datetime, timedelta

import yaml
from sqlalchemy import text

import skerry_spec
from skerry.fleets.v1 import internal_pb2 as internal
from skerry.gateway.v1.internal_pb2 import HostReports
from skerry.metering.v1.internal_pb2 import Span
from skerry_chassis import times, work
from skerry_chassis.feed import Feed
from skerry_chassis.ids import new_id
from skerry_chassis.sealing import Sealer
from skerry_chassis.times import to_timestamp, utc_now
from skerry_chassis.work import Worker
from skerry_fleets import queues, store
from skerry_fleets.allocation_servicer import AllocationServicer
from skerry_fleets.backend_health import Health
from skerry_fleets.host_reports import record_host_reports
from skerry_fleets.inventory import Inventory
from skerry_fleets.market import Market
from skerry_fleets.planner import Planner
from skerry_fleets.provisioner import Provisioner
from skerry_fleets.reaper import reap
from skerry_fleets.reconciler import Reconciler
from skerry_fleets.registry import Registry
from skerry_fleets.scheduler import Scheduler
from skerry_fleets.sweeper import Sweeper
from skerry_fleets.vault import Vault
from tests.fleets.cloud import Crash, Gateway, Offers, Provider
from tests.fleets.hosts import NOON, request
from tests.support.services import queued

MACHINES = queues.machines_queue("lab")
STEPS = ("scheduler", "renting", MACHINES, "instances", "gateway", "reaper", "sweeps")
# Only the test's clock makes work due: what waits is put a year off, and `wait` brings it nearer.
_PARK = text("""
    UPDATE work SET due_at = due_at + interval '365 days'
    WHERE due_at > now() AND due_at < now() + interval '100 days'
""")
_PASS = text("""
    UPDATE work SET due_at = CASE
        WHEN due_at > now() + interval '365 days' + make_interval(secs => :seconds)
        THEN due_at - make_interval(secs => :seconds) ELSE now() END
""")
_DUE = text("SELECT DISTINCT queue FROM work WHERE due_at <= now()")


class World:
    def __init__(self, database, monkeypatch, rows=None):
        self.database, self.now = database, NOON
        self.provider, self.offers = Provider(), Offers(rows)
        self.gateway = Gateway(self.provider)
        self.vault = Vault(database, Sealer(b"k" * 32))
        self.registry = Registry(database, self.vault)
        self.inventory = Inventory()
        self.planner = Planner(database, self.inventory, Market(self.offers))
        self.servicer = AllocationServicer(database, Feed(), self.planner)
        world = self

        class Clock(datetime):
            @classmethod
            def now(cls, zone=None):
                world.now += timedelta(microseconds=1)
                return world.now

        def fail(activity, error):
            raise error

        monkeypatch.setattr(times, "datetime", Clock)
        monkeypatch.setattr(work, "report", fail)

    async def restart(self):
        database, renter = self.database, await self.vault.renter()
        scheduler = Scheduler(database, self.inventory, Market(self.offers))
        health = Health(database)
        await health.begin(["lab"])
        provisioner = Provisioner(database, self.vault, renter, self.provider, self.offers, health)
        self._handlers = {
            queues.SCHEDULER: scheduler.place,
            queues.RENTING: scheduler.rent,
            MACHINES: provisioner.provision,
            queues.INSTANCES: Reconciler(database, self.vault, self.gateway).reconcile,
            queues.REAPER: reap,
            queues.SWEEPS: Sweeper(database, {"lab": self.provider}, health).sweep,
        }
        async with database.transaction() as tx:
            tx.wake(queues.SWEEPS, "lab")

    async def step(self, *names):
        for name in names:
            if name == "gateway":
                await record_host_reports(self.database, HostReports(hosts=self.gateway.news()))
                continue
            with contextlib.suppress(Crash):
                # One machine at a time, so that a crash leaves no other call under way.
                size = 1 if name == MACHINES else 1000
                await Worker(self.database, name, self._handlers[name], size).run_once()
            await self.database.execute(_PARK)

    async def settle(self, without=()):
        """Take every step that is due."""
        for _ in range(2000):
            await self.step(*{"gateway"} - set(without))
            due = {queue for (queue,) in await self.database.execute(_DUE)} - set(without)
            if not (names := [name for name in STEPS if name in due]):
                return
            await self.step(*names)
        raise AssertionError("it never comes to rest")

    async def skip(self, seconds):
        self.now += timedelta(seconds=seconds)
        await self.database.execute(_PASS, {"seconds": seconds})

    async def wait(self, seconds, steps=4):
        for _ in range(steps):
            await self.settle()
            await self.skip(seconds / steps)
        await self.settle()

    async def apply(self, name="pool", **keys):
        await self.registry.apply("main", "admin", fleet_spec(name, **keys), "")

    async def delete(self, name="pool", instance="", force=False):
        if fleet := await store.find_fleet_by_name(self.database, "main", name):
            await self.registry.delete(fleet, instance, force)

    async def submit(self, gpu="T4", **keys):
        wanted = request(new_id(), gpu=gpu, run_id=new_id(), **keys)
        wanted.create_time.CopyFrom(to_timestamp(utc_now()))
        creation = internal.CreateAllocationsRequest(requests=[wanted])
        await self.servicer.CreateAllocations(creation, None)
        return wanted.id

    async def stop(self, id_):
        await self.servicer.ReleaseAllocations(internal.ReleaseAllocationsRequest(ids=[id_]), None)
        (allocation,) = await store.allocations_by_id(self.database, [id_])
        if allocation.instance_id in self.provider.machines:
            reports = HostReports()
            report = reports.attempts.add(attempt_id=id_, instance_id=allocation.instance_id)
            report.exit.time.CopyFrom(to_timestamp(utc_now()))
            await record_host_reports(self.database, reports)

    async def hosts(self):
        return await store.rented_hosts(self.database)

    async def phases(self):
        return [host.instance.phase for host in await self.hosts()]

    async def update(self, id_):
        return internal.AllocationUpdate.FromString(
            (await queued(self.database, queues.UPDATES))[id_]
        )

    async def told(self, id_):
        update = await self.update(id_)
        return "lost" if update.HasField("lost") else update.WhichOneof("state")

    async def machine_spans(self):
        spans = map(Span.FromString, (await queued(self.database, queues.USAGE)).values())
        return [span for span in spans if not span.run_id]

    async def assert_records_match(self):
        recorded = {host.instance.id for host in await self.hosts()}
        billing = [one for one in await self.machine_spans() if not one.HasField("end_time")]
        assert recorded == set(self.provider.machines), "the provider's machines are our records"
        assert sorted(one.instance_id for one in billing) == sorted(recorded), "each costs once"


def fleet_spec(name="pool", **keys):
    document = {"type": "fleet", "name": name, "nodes": "0..2", "idle_duration": "5m", **keys}
    return skerry_spec.read_text(yaml.safe_dump(document), "fleet", {})[0].spec
