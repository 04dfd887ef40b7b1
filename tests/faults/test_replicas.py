"""A deployment through what is worse than a kill: replicas that hang, and a lost database."""

import contextlib
import signal
import time

import pytest

from skerry.runs.v1 import runs_pb2 as api
from skerry_chassis.service import RECONNECTION
from skerry_embedded.layout import SERVICES
from tests.support.cluster import Balancer, Cluster
from tests.support.fleets import SshFleet
from tests.support.jobs import gate
from tests.support.serving import PROBE, App
from tests.support.sshd import Sshd
from tests.support.system import task
from tests.support.waiting import until

pytestmark = pytest.mark.faults


@pytest.fixture
def cluster(tmp_path, postgres):
    with contextlib.ExitStack() as stack:
        hosts = [stack.enter_context(Sshd()) for _ in range(4)]
        cluster = stack.enter_context(Cluster(tmp_path / "cluster", postgres))
        cluster.hosts, cluster.fleet = hosts, stack.enter_context(SshFleet(cluster, *hosts))
        yield cluster


@contextlib.contextmanager
def jobs_run_once(cluster, folder):
    """Some run throughout. Yields a function that runs some more."""
    marks, count = folder / "marks", iter(range(1000))

    def apply(*more):
        return cluster.client.apply_run(task(f"echo {next(count)} >> {marks}", *more))

    def finish(runs):
        assert {cluster.finish(run).status for run in runs} == {api.RUN_STATUS_DONE}

    lasting = [apply(gate(folder / "go")) for _ in range(20)]
    yield lambda: finish([apply() for _ in range(20)])
    (folder / "go").touch()
    finish(lasting)
    assert sorted(map(int, marks.read_text().split())) == list(range(next(count)))
    until(lambda: set(cluster.fleet.statuses()) == {"IDLE"}, "all capacity to be free")


def test_work_goes_on_while_one_of_each_hangs_and_after_they_wake(cluster, tmp_path):
    victim = cluster.busiest_gateway(cluster.hosts)
    frozen = [cluster.running[part, victim] for part in SERVICES]
    with jobs_run_once(cluster, tmp_path) as run_more:
        for process in frozen:
            process.send_signal(signal.SIGSTOP)
        try:
            run_more()
            assert cluster.hosts_of(1 - victim, cluster.hosts) == cluster.hosts
        finally:
            for process in frozen:
                process.send_signal(signal.SIGCONT)
        cluster.shares(cluster.hosts)
        run_more()


def test_gateways_let_go_of_hosts_without_their_leases_and_take_them_again(cluster, tmp_path):
    with jobs_run_once(cluster, tmp_path) as run_more:
        with cluster.without_database():
            until(lambda: not any(cluster.hosts_of(n, cluster.hosts) for n in cluster.numbers))
            # Asked directly, since /readyz goes by an answer from before the leases lapsed.
            until(lambda: all(cluster.says_ready(n) for n in cluster.numbers), "Envoys to stay in")
        cluster.shares(cluster.hosts)
        run_more()


@pytest.mark.parametrize("part", ["agent-gateway", "envoy"])
def test_a_rollout_gets_past_a_part_that_hangs_and_its_envoy_is_not_ready(cluster, part):
    with App(cluster, probes=[PROBE]) as app:
        app.roll()
        cluster.running[part, 1].send_signal(signal.SIGSTOP)
        try:
            app.roll({"VERSION": "v2"})
            assert app.get().json()["version"] == "v2"
            assert not cluster.takes_requests(1)
        finally:
            cluster.running[part, 1].send_signal(signal.SIGCONT)
        url = Balancer(cluster, app).url_at(1)
        until(lambda: cluster.takes_requests(1) and '"v2"' in app.http.get(url).text)


def test_work_and_a_rollout_go_on_when_a_whole_machine_is_lost(cluster, tmp_path):
    with jobs_run_once(cluster, tmp_path) as run_more, App(cluster, replicas=3) as app:
        app.roll()
        app.apply({"VERSION": "v2"})
        cluster.signal_parts(signal.SIGKILL, *((part, 1) for part in (*SERVICES, "envoy")))
        cluster.end_tunnels(1)
        run_more()
        assert app.settled(3).revision == 2
        assert app.get().json()["version"] == "v2"


def test_calls_and_streams_outlast_the_renewal_of_connections(cluster, tmp_path):
    def renewed():
        cluster.run(task("true"))
        return time.monotonic() > began + 2.5 * RECONNECTION[1] / 1000

    began, logs = time.monotonic(), list((cluster.home / "logs").glob("*.log"))
    before = [log.read_text().count('"delayed"') for log in logs]
    with jobs_run_once(cluster, tmp_path):
        until(renewed)
    assert [log.read_text().count('"delayed"') for log in logs] == before
