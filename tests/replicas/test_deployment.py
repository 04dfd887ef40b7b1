"""Two replicas of every service, as users see them."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import grpc
import pytest

from skerry.errors import SkerryError
from skerry.gateway.v1.routes_pb2 import TrafficReport
from skerry.runs.v1 import runs_pb2 as api
from skerry_embedded import health
from skerry_embedded.layout import SERVICES
from tests.support.cluster import Balancer, Cluster
from tests.support.door import Person, read_until, running
from tests.support.fleets import SshFleet
from tests.support.jobs import gate
from tests.support.serving import PROBE, App, Load, http_client
from tests.support.sshd import Sshd
from tests.support.system import task, unique_name
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.journeys

BURST = 40
GATEWAY = "agent-gateway"


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, postgres):
    with contextlib.ExitStack() as stack:
        hosts = [stack.enter_context(Sshd()) for _ in range(3)]
        cluster = stack.enter_context(Cluster(tmp_path_factory.mktemp("cluster"), postgres))
        cluster.hosts = hosts
        cluster.fleet = stack.enter_context(SshFleet(cluster, *hosts, placement="cluster"))
        yield cluster
        assert cluster.logged_errors() == []


@pytest.fixture
def cluster(deployment):
    deployment.heal()
    deployment.shares(deployment.hosts)
    return deployment


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda one: one.name)
def test_losing_one_of_each_in_a_burst_and_a_rollout_loses_and_repeats_nothing(
    cluster, tmp_path, ending
):
    victim, marks = cluster.busiest_gateway(cluster.hosts), tmp_path / "marks"
    # Every other task, and the rollout, cannot be done until after the loss.
    waits = [gate(tmp_path / "lost"), "true"]
    specs = [task(f"echo {n} >> {marks}", waits[n % 2], f"seq {n} 2000") for n in range(BURST)]
    marks.touch()
    with App(cluster, replicas=3, probes=[PROBE]) as app, Balancer(cluster, app) as balancer:
        app.roll()
        with Load(balancer, pause=0.02) as load, ThreadPoolExecutor(4) as callers:
            load.goes_on()
            app.tell("fail", "v2")
            app.apply({"VERSION": "v2"})
            applied = callers.map(cluster.client.apply_run, specs)
            until(marks.read_text, "the burst to be under way")

            codes = cluster.signal_parts(ending, *((part, victim) for part in SERVICES))
            (tmp_path / "lost").touch()
            app.relieve("fail", "v2")

            runs = [cluster.finish(run) for run in applied]
            assert app.settled(3).revision == 2
            load.goes_on()
            assert load.answers["v2"]

    assert codes == [0 if ending is signal.SIGTERM else -ending] * len(SERVICES)
    assert [run.status for run in runs] == [api.RUN_STATUS_DONE] * BURST
    assert [len(run.jobs[0].attempts) for run in runs] == [1] * BURST
    assert sorted(map(int, marks.read_text().split())) == list(range(BURST))
    for n, run in enumerate(runs):
        assert cluster.log(run).split() == [b"%d" % line for line in range(n, 2001)]
        assert Decimal(run.cost_usd) > 0
    assert cluster.hosts_of(1 - victim, cluster.hosts) == cluster.hosts
    until(lambda: cluster.fleet.statuses() == ["IDLE"] * 3, "all capacity to be free")


def test_a_replica_is_stopped_only_when_no_envoy_has_a_request_on_it(cluster):
    with App(cluster, probes=[PROBE]) as app, http_client(cluster.token) as http:
        app.roll()
        urls = [Balancer(cluster, app).url_at(number) for number in cluster.numbers]
        assert [http.get(url).json()["version"] for url in urls] == ["v1", "v1"]
        with http.stream("GET", urls[1] + "stream") as reply:
            lines = reply.iter_lines()
            next(lines)
            app.apply({"VERSION": "v2"})
            # The first Envoy has nothing on the old replica, and has said so.
            until(lambda: drained_at(cluster, app, 0) and not drained_at(cluster, app, 1))
            until(lambda: not cluster.sql("SELECT 1 FROM gateway.work"), "runs to be told")
            assert (
                cluster.sql("SELECT 1 FROM runs.attempts WHERE drained AND end_time IS NULL") == []
            )
            app.tell("finish")
            assert list(lines) == ["the end"]
        app.settled(1)
        assert [http.get(url).json()["version"] for url in urls] == ["v2", "v2"]
    for url in urls:
        with http_client(cluster.token) as http:
            until(lambda: http.get(url).status_code == 404, "the route to go")  # noqa: B023
    until(lambda: not cluster.sql("SELECT 1 FROM gateway.route_views"), "its views to go")


def drained_at(cluster, app, number):
    address = cluster.address_of(GATEWAY, number)
    query = f"run_id = '{app.run().id}' AND address = '{address}'"
    ((packed,),) = cluster.sql(f"SELECT packed_view FROM gateway.route_views WHERE {query}")
    return TrafficReport.FromString(packed).drained


def test_an_envoy_says_that_it_is_ready_only_once_it_can_serve(cluster):
    with App(cluster) as app, http_client(cluster.token) as http:
        app.roll()
        url = Balancer(cluster, app).url_at(1)
        cluster.signal_parts(signal.SIGKILL, (GATEWAY, 1), ("envoy", 1))

        cluster.launch((GATEWAY, 1), ("envoy", 1))
        until(lambda: cluster.takes_requests(1))

        assert http.get(url).status_code == 200


@pytest.mark.parametrize("table", ["routes", "hosts"])
def test_a_gateway_that_others_went_on_without_is_not_ready_until_it_has_caught_up(cluster, table):
    gateway, address = cluster.running[GATEWAY, 1], cluster.address_of(GATEWAY, 1)
    renewal = f"SELECT renew_time FROM gateway.gateways WHERE address = '{address}'"
    with App(cluster) as app, http_client(cluster.token) as http:
        gateway.send_signal(signal.SIGSTOP)
        try:
            app.roll()
            url = Balancer(cluster, app).url_at(1)
            with cluster.without_table(f"gateway.{table}"):
                gateway.send_signal(signal.SIGCONT)
                if table != "routes":  # Having the routes is not enough.
                    until(lambda: http.get(url).status_code == 200)
                times = {*cluster.sql(renewal)}
                until(lambda: times.update(cluster.sql(renewal)) or len(times) > 2, "two renewals")
                assert not cluster.says_ready(1)
        finally:
            gateway.send_signal(signal.SIGCONT)
        until(lambda: cluster.says_ready(1))

        assert http.get(url).status_code == 200


def test_an_envoy_drops_a_route_that_ended_while_its_gateway_was_down(cluster):
    with App(cluster) as app:
        app.roll()
        url = Balancer(cluster, app).url_at(1)
        cluster.signal_parts(signal.SIGKILL, (GATEWAY, 1))
    until(lambda: not cluster.sql("SELECT 1 FROM gateway.routes"), "the route to be forgotten")

    cluster.heal()

    with http_client(cluster.token) as http:
        until(lambda: http.get(url).status_code == 404, "the route to go")


def test_a_request_at_either_envoy_wakes_a_service_at_zero(cluster):
    scaling = {"metric": "rps", "target": 10}
    for number in cluster.numbers:
        with App(cluster, replicas="0..1", scaling=scaling) as app:
            app.roll()
            with http_client(cluster.token) as http:
                url = Balancer(cluster, app).url_at(number)
                reply = until(lambda: (one := http.get(url)).status_code != 404 and one)  # noqa: B023
                assert reply.json()["version"] == "v1"


def test_either_gateway_lets_a_user_in_and_a_session_outlasts_its_host_moving(cluster, tmp_path):
    person = Person(cluster, tmp_path)
    with running(cluster, task("sleep 600")) as run, contextlib.ExitStack() as stack:
        key = tmp_path / "key"
        person.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        person.skerry("ssh-key", "add", f"{key}.pub")
        index = int(run.jobs[0].attempts[0].instance.rpartition("-")[2])
        (holder,) = [
            n
            for n, held in enumerate(cluster.shares(cluster.hosts))
            if cluster.hosts[index] in held
        ]
        sessions = []
        for number in cluster.numbers:
            host, port = cluster.address_of("ssh", number).split(":")
            options = [
                "-F/dev/null",
                "-oStrictHostKeyChecking=no",
                "-oUserKnownHostsFile=/dev/null",
            ]
            login = ["ssh", *options, "-i", key, "-p", port, f"{run.name}@{host}", "cat"]
            sessions.append(session := stack.enter_context(person.start(*login)))
            session.stdin.write(b"before\n")
            read_until(session.stdout, b"before")

        cluster.signal_parts(signal.SIGTERM, (GATEWAY, holder))
        until(lambda: cluster.hosts_of(1 - holder, cluster.hosts) == cluster.hosts)
        cluster.heal()
        until(lambda: cluster.hosts[index] in cluster.hosts_of(holder, cluster.hosts))

        sessions[1 - holder].stdin.write(b"after\n")
        read_until(sessions[1 - holder].stdout, b"after")


def test_a_change_of_access_reaches_every_replica_and_envoy(cluster):
    name = unique_name("user")
    cluster.client.create_user(name)
    with App(cluster) as app:
        app.roll()
        urls = [Balancer(cluster, app).url_at(number) for number in cluster.numbers]
        issued = cluster.json("token", "create", "--user", name)
        cluster.skerry("project", "add-member", "main", name, "--role", "member")
        with cluster.client_of(1, issued["token"]) as theirs, http_client(issued["token"]) as http:
            until(lambda: [http.get(url).status_code for url in urls] == [200, 200])

            cluster.client.revoke_token(issued["id"])

            until(lambda: [http.get(url).status_code for url in urls] == [403, 403])
            for call in [theirs.get_current_user, lambda: list(theirs.list_runs())] * 4:
                with pytest.raises(SkerryError, match="revoked"):
                    call()


def test_an_upload_reaches_every_host_whichever_gateway_is_asked(cluster, tmp_path):
    (tmp_path / "data.txt").write_text("the data")
    text = "type: task\nnodes: 3\nfiles: [data.txt]\ncommands: [cat data.txt]\n"
    (tmp_path / "task.yml").write_text(f"{text}name: {(name := unique_name())}\n")

    cluster.skerry("apply", "-f", tmp_path / "task.yml", "-y", "-d")

    assert cluster.finish(cluster.client.get_run(name)).status == api.RUN_STATUS_DONE


def test_a_service_refuses_a_caller_without_the_deployments_certificate(cluster, tmp_path):
    cluster.skerry("bootstrap", "keys", tmp_path)
    plain = grpc.insecure_channel(cluster.address_of("runs", 0), [("grpc.enable_http_proxy", 0)])
    with cluster.channel_to("runs", 0) as own:
        assert health.is_serving(own, PATIENCE)
    for channel in (plain, cluster.channel_to("runs", 0, tmp_path / "mtls")):
        with channel, pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=PATIENCE)
        assert refusal.value.code() is grpc.StatusCode.UNAVAILABLE
