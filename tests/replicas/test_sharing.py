"""How gateways divide hosts, keep their leases, and pool what their Envoys say."""

import asyncio
import contextlib
import uuid
from collections import Counter
from types import SimpleNamespace

import grpc
import pytest
from sqlalchemy import text

from skerry.gateway.v1.internal_pb2 import HostAccess
from skerry.gateway.v1.internal_pb2_grpc import add_ReplicaServiceServicer_to_server
from skerry.gateway.v1.routes_pb2 import Load, TrafficReport
from skerry_chassis.peers import Peer
from skerry_chassis.sealing import Sealer
from skerry_chassis.work import Worker
from skerry_gateway.host_store import HostStore
from skerry_gateway.links import Links
from skerry_gateway.replicas import lease as leases
from skerry_gateway.replicas import siblings as siblings_module
from skerry_gateway.replicas import views
from skerry_gateway.replicas.lease import Lease
from skerry_gateway.replicas.servicer import ReplicaServicer
from skerry_gateway.replicas.sharing import Member, Phase, Sharing, was_left_behind
from skerry_gateway.replicas.siblings import Siblings
from skerry_gateway.tables import route_views, routes
from skerry_gateway.traffic import reports
from skerry_gateway.transport import HostError
from tests.support.waiting import eventually

HOSTS = [str(uuid.UUID(int=number)) for number in range(900)]


def member(address, phase=Phase.SERVING, has_envoy=True, silent=0):
    return Member(address, phase, has_envoy, silent)


def test_hosts_are_shared_evenly_and_only_a_lost_gateways_move():
    three = Sharing.among(map(member, "abc"))
    two = Sharing.among([member("a"), member("b"), member("c", silent=5)])

    assert all(250 < count < 350 for count in Counter(map(three.holder_of, HOSTS)).values())
    moved = [host for host in HOSTS if three.holder_of(host) != two.holder_of(host)]
    assert moved == [host for host in HOSTS if three.holder_of(host) == "c"]


@pytest.mark.parametrize(
    ("other", "holds", "is_awaited"),
    [
        (member("b"), True, True),
        (member("b", has_envoy=False), True, False),
        (member("b", Phase.JOINING), False, True),
        (member("b", Phase.LEFT), False, True),
        (member("b", silent=7), False, True),
        (member("b", silent=10), False, False),
    ],
)
def test_who_holds_hosts_and_whose_envoy_a_rollout_waits_for(other, holds, is_awaited):
    sharing = Sharing.among([member("a"), other])

    assert ("b" in sharing.holders, "b" in sharing.routers) == (holds, is_awaited)


@pytest.mark.parametrize(
    ("silence", "others", "expected"),
    [
        (11, [Member("b", Phase.SERVING, True, 1)], True),
        (9, [Member("b", Phase.SERVING, True, 1)], False),
        (60, [Member("b", Phase.SERVING, True, 60)], False),
        (60, [Member("b", Phase.SERVING, False, 1)], False),
        (60, [Member("b", Phase.LEFT, True, 1)], False),
        (60, [], False),
    ],
)
def test_a_gateway_was_left_behind_only_if_another_can_serve(silence, others, expected):
    assert was_left_behind(silence, others) is expected


def test_gateways_that_nobody_has_found_hold_the_hosts_if_there_is_no_other():
    assert Sharing.among([member("a", Phase.JOINING), member("b", Phase.LEFT)]).holders == {"a"}


@pytest.fixture
async def pair(open_database, monkeypatch):
    monkeypatch.setattr(leases, "ANSWER_SECONDS", 90)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1000)
    database = await open_database("gateway")
    first, second = Lease(database, "a:1"), Lease(database, "b:1")
    for lease in (first, second, first):
        await lease.enter(Phase.SERVING)
    return database, first, second


async def test_a_gateway_that_leaves_gives_up_its_hosts_without_waiting_out_its_lease(pair):
    _, first, second = pair

    await second.enter(Phase.LEFT)
    await first.renew()

    assert all(map(first.holds, HOSTS))
    assert not any(map(second.holds, HOSTS))


async def test_the_last_gateway_stops_although_it_is_told_to_just_as_a_statement_ends(pair):
    _, first, second = pair
    for lease in (second, first):
        await lease.enter(Phase.LEFT)
    execute = first._database.execute

    async def execute_and_cancel(statement, values=None):
        rows = await execute(statement, values)
        if statement is leases._FORGET:
            keeper.cancel()
        return rows

    first._database.execute = execute_and_cancel
    keeper = asyncio.create_task(first.keep())

    await eventually(lambda: keeper.done() or keeper.cancelling() > 1)
    assert keeper.cancelled() and keeper.cancelling() == 1


async def test_a_gateway_that_starts_beside_another_has_been_absent_once(open_database):
    database = await open_database("gateway")
    first, second = Lease(database, "a:1"), Lease(database, "b:1")
    first.has_envoy = second.has_envoy = lambda: True

    for lease in (first, second, first, second):
        await lease.renew()

    assert (first.absences, second.absences) == (0, 1)


async def test_a_silent_gateways_hosts_are_taken_over(pair):
    database, first, _ = pair
    await database.execute(text("UPDATE gateways SET renew_time = now() - interval '6 s'"))

    await first.renew()

    assert all(map(first.holds, HOSTS))


async def test_a_lapsed_lease_holds_nothing_and_gives_the_others_time_to_return(pair, monkeypatch):
    database, first, _ = pair
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0)
    await first.renew()
    assert not any(map(first.holds, HOSTS))
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1000)
    await database.execute(text("UPDATE gateways SET renew_time = now() - interval '1 min'"))
    seen = []
    first.on_change(lambda: seen.append(first.sharing.holders))

    await first.renew()

    assert seen == [set(), {"a:1", "b:1"}]


async def test_a_gateway_finds_the_way_to_a_host_that_it_has_yet_to_hear_of(pair, tmp_path):
    database, *_ = pair
    told, other = (
        Links(HostStore(database, Sealer(bytes(32))), None, tmp_path, 60, share=lambda _: False)
        for _ in range(2)
    )
    await other.load(b"")
    host = HostAccess(instance_id=HOSTS[1], version=1, ssh={"host": {"hostname": "new"}})
    await told.update(connect=[host])

    assert await other.way_to(HOSTS[1]) == (host.ssh, {})
    with pytest.raises(HostError, match="does not know"):
        await other.way_to(HOSTS[2])


def view(**fields):
    return TrafficReport(run_id="run", **fields)


@pytest.mark.parametrize(
    ("seen", "told", "expected"),
    [
        ([view(routed=["x"]), view(routed=["x"])], view(), view(routed=["x"])),
        ([view(routed=["x"]), view()], view(), view()),
        ([view(routed=["x"]), view(unrouted=["x"])], view(routed=["x"]), view(routed=["x"])),
        ([view(unrouted=["x"]), view(unrouted=["x"])], view(routed=["x"]), view(unrouted=["x"])),
        ([view(drained=["x"]), view(routed=["x"])], view(routed=["x"]), view(routed=["x"])),
        ([view(drained=["x"]), view(drained=["x"])], view(routed=["x"]), view(drained=["x"])),
        ([view(), view()], view(drained=["x"]), view()),
        ([view(rules_digest=b"1"), view(rules_digest=b"2")], view(), view()),
        ([view(), view(problem="cut off")], view(), view(problem="cut off")),
    ],
)
def test_a_standing_changes_once_every_envoy_agrees(seen, told, expected):
    assert reports.merged(seen, told) == expected


def test_loads_add_up_and_one_that_is_unknown_makes_the_sum_partial():
    busy, idle = view(load=Load(rps=3, concurrency=1, in_use=True)), view(load=Load())

    assert reports.merged([busy, busy, idle], view()).load == Load(
        rps=6, concurrency=2, in_use=True
    )
    assert reports.merged([busy, view()], view()).load.partial


def test_runs_is_told_only_of_standings_that_changed():
    now, told = view(routed=["x", "y"], drained=["z"], problem="p"), view(routed=["x", "z"])

    assert reports.news(now, told) == view(routed=["y"], drained=["z"], problem="p")


async def test_a_standing_that_returns_after_a_lost_acknowledgement_is_told_again(open_database):
    database, run_id, heard = await open_database("gateway"), HOSTS[0], []

    async def deliver(batch):
        heard.append((list(batch.reports[0].routed), list(batch.reports[0].unrouted)))
        if batch.reports[0].unrouted:
            raise ConnectionError("the consumer went away")

    async def report(**standings):
        packed = TrafficReport(run_id=run_id, **standings).SerializeToString()
        async with database.transaction() as tx:
            tx.upsert(routes, [{"run_id": run_id, "packed_route": b""}])
            tx.upsert(route_views, [{"run_id": run_id, "address": "a:1", "packed_view": packed}])
            tx.wake(views.QUEUE, run_id)
        with contextlib.suppress(ConnectionError):
            await Worker(database, views.QUEUE, pool.tell).run_once()

    lease = Lease(database, "a:1")
    lease.sharing = Sharing.among([member("a:1")])
    pool = views.Views(database, lease, None, SimpleNamespace(deliver=deliver))
    for standing in ("routed", "routed", "unrouted", "routed"):
        await report(**{standing: ["x"]})

    assert heard == [(["x"], []), ([], []), ([], ["x"]), (["x"], [])]


async def test_a_gateway_that_alone_has_lost_the_database_learns_so_from_another(pair, monkeypatch):
    _, first, second = pair
    server = grpc.aio.server()
    links = SimpleNamespace(outlets=None)
    add_ReplicaServiceServicer_to_server(ReplicaServicer(links, second, None), server)
    peer = Peer(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", "token")
    siblings = Siblings(first, lambda _: peer)
    monkeypatch.setattr(siblings_module, "LEASE_CHECK_SECONDS", 90)
    await server.start()
    async with peer.channel:
        answers = [await siblings.have_gone_on_without_it()]
        monkeypatch.setattr(leases, "LEASE_SECONDS", 0)
        for lease in (first, second):
            await lease.renew()
            answers.append(await siblings.have_gone_on_without_it())
    await server.stop(None)

    assert answers == [False, True, False]
