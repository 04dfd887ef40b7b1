"""Retries, schedules, metrics and retention, as a user meets them."""

import socket
import sys
import time
from decimal import Decimal

import pytest

from skerry.errors import NotFoundError
from skerry.runs.v1 import runs_pb2 as api
from tests.metering.test_exposition import GOOD, promtool_complaint, series_of
from tests.support.fleets import SshFleet
from tests.support.gpus import StandInGpus
from tests.support.jobs import whole_host
from tests.support.network import Network
from tests.support.serving import http_client
from tests.support.sshd import Sshd
from tests.support.system import PRICED, System, last_attempt, task, unique_name
from tests.support.waiting import until

pytestmark = pytest.mark.journeys

ONE_GPU = {"gpu": {"count": {"min": 1, "max": 1}}}


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with System(tmp_path_factory.mktemp("home"), PRICED + "metrics_interval: 1s\n") as system:
        yield system
        assert system.logged_errors() == []


def apply(system, text, *flags):
    document = f"type: task\nname: {(name := unique_name())}\n{text}".encode()
    return name, system.skerry("apply", "-f", "-", "-y", *flags, stdin=document, check=False)


def test_apply_follows_every_attempt_and_each_keeps_its_log_and_cost(system):
    script = "echo try $SKERRY_ATTEMPT; [ $SKERRY_ATTEMPT = 15 ]"
    name, done = apply(system, f"commands: ['{script}']\nretry: {{backoff: 0s}}")

    assert (done.returncode, done.stdout.split()[1::2]) == (0, [b"%d" % n for n in range(1, 16)])
    run = system.finish(system.client.get_run(name))
    (listed,) = [one for one in system.client.list_runs() if one.name == name]
    costs = [Decimal(one.cost_usd) for one in run.jobs[0].attempts]
    assert sum(costs) == Decimal(run.cost_usd) == Decimal(listed.cost_usd) and min(costs) > 0
    assert [one.exit_code for one in run.jobs[0].attempts] == [1] * 14 + [0]
    assert system.skerry("logs", name, "--attempt", "7").stdout == b"try 7\n"

    _, done = apply(system, "commands: [exit 3]\nretry: {max_attempts: 2, backoff: 1s}")
    assert (done.returncode, b"2 `max_attempts`" in done.stderr) == (3, True)


def test_a_run_with_a_no_capacity_duration_gives_up(system):
    blocker = system.start(task("sleep 1000", resources=whole_host(system)))

    name, done = apply(
        system, "commands: ['true']\nretry: {on_events: [no-capacity], duration: 1s}"
    )

    assert done.returncode == 1 and b"no capacity within" in done.stderr
    assert last_attempt(system.client.get_run(name)).reason == api.ATTEMPT_REASON_NO_CAPACITY
    system.finish(system.client.stop_run(blocker.id))


def test_a_schedule_shows_its_starts_and_fires_once_for_all_that_it_missed(system):
    month, zone = (1, "CET") if 4 <= time.gmtime().tm_mon <= 9 else (7, "CEST")  # Far from now.
    schedule = f"schedule: {{cron: '0 9 1 {month} *', timezone: Europe/Oslo}}"
    name, done = apply(system, f"commands: [echo fired]\n{schedule}")
    waiting = system.client.get_run(name)
    assert (done.returncode, done.stderr.count(f"-0{month}-01 09:00 {zone}".encode())) == (0, 4)
    assert (waiting.status, waiting.jobs, waiting.cost_usd) == (api.RUN_STATUS_WAITING, [], "0.00")

    with system.frozen("runs") as pid:
        system.sql(f"UPDATE runs.runs SET next_start_time = '2020-01-01' WHERE name = '{name}'")
        system.sql(f"UPDATE runs.work SET due_at = '2020-01-01' WHERE key = '{waiting.id}'")
        system.kill("runs", pid)
    system.until_replaced("runs", pid)

    def has_fired():
        run = system.client.get_run(name)
        return run.jobs and run.status == api.RUN_STATUS_WAITING and run

    run = until(has_fired)
    assert (len(run.jobs[0].attempts), system.log(run)) == (1, b"fired\n")
    assert run.next_start_time == waiting.next_start_time
    assert system.finish(system.client.stop_run(name)).status == api.RUN_STATUS_STOPPED


def test_two_processes_with_one_metrics_port_do_not_share_a_host(system):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        metrics = {"port": ours.getsockname()[1]}
        first = system.start(task("sleep 1000", metrics=metrics))
        second = system.client.apply_run(task("true", metrics=metrics))

        until(lambda: "`metrics` ports" in system.client.get_run(second.id).message)
        system.client.stop_run(first.id)

        assert system.finish(second).status == api.RUN_STATUS_DONE


def serving(system, tmp_path, port, content):
    (folder := tmp_path / str(port)).mkdir()
    (folder / "metrics").write_bytes(content)
    server = f"exec {sys.executable} -m http.server -b 127.0.0.1 -d {folder} {port} 2>/dev/null"
    return system.start(task(server, metrics={"port": port}, resources=ONE_GPU))


def test_jobs_are_sampled_drawn_and_served_to_prometheus(system, tmp_path):
    gpus = StandInGpus(tmp_path / "gpus", 4)
    with (
        Network() as network,
        Sshd(env={"PATH": gpus.path}, place=network.add()) as host,
        SshFleet(system, host),
        http_client(system.token) as http,
    ):
        texts = [GOOD, b"loss{ 1", GOOD * 100_000]
        good, bad, huge = (serving(system, tmp_path, 9100 + n, one) for n, one in enumerate(texts))
        hog = "x = bytearray(b'x') * 200_000_000\nwhile True: pass"
        busy = system.start(task(f'{sys.executable} -c "{hog}"', resources=ONE_GPU))

        def latest(run):
            return next(system.client.list_job_metrics(run.id, 2), None)

        # Each has a sample, and the one that is drawn has a history.
        until(lambda: all(map(latest, (good, bad, huge, busy))) and len(latest(busy).samples) == 2)
        until(lambda: not latest(good).scrape_error)
        until(lambda: "Line 1" in latest(bad).scrape_error and "1 MiB" in latest(huge).scrape_error)
        sample = until(
            lambda: (job := latest(busy)) and job.samples[-1].memory_bytes > 2e8 and job
        ).samples[-1]
        until(lambda: latest(busy).samples[-1].cpus > 0.05 > latest(good).samples[-1].cpus)
        (gpu,) = sample.gpus
        assert sample.memory_bytes < 3e8 and gpu.id == last_attempt(busy).gpus[0]
        assert (gpu.utilization_percent, gpu.memory_bytes, gpu.power_watts) == (
            97,
            40 << 30,
            512.25,
        )
        drawn = system.skerry("metrics", busy.name).stdout.decode()
        assert "GPU 0 temperature  61 C" in drawn and "██" in drawn

        url = f"http://{system.address}/metrics"
        page = http.get(url).raise_for_status().content
        up = [
            next(value for key, value in series_of(page, run.name).items() if "scrape_up" in key[0])
            for run in (good, bad, huge)
        ]
        assert (promtool_complaint(page), up) == (b"", [1, 0, 0])
        assert 0.25 in series_of(page, good.name).values()

        system.skerry("user", "add", outsider := unique_name("user"))
        with http_client(system.json("token", "create", "--user", outsider)["token"]) as other:
            assert (other.get(url).content, other.get(url + "?project=main").status_code) == (
                b"",
                403,
            )
        assert http.get(url, headers={"authorization": ""}).status_code == 401


@pytest.mark.faults
@pytest.mark.timeout(600)
def test_a_run_that_leaves_one_gpu_idle_for_its_window_is_stopped(system, tmp_path):
    gpus = StandInGpus(tmp_path / "gpus", 2)
    gpus.cards[1]["utilization.gpu"] = "3"
    gpus.save()
    policy = {"min_gpu_utilization": 10, "time_window": {"seconds": 300}}
    both = {"gpu": {"count": {"min": 2}}}
    with Sshd(env={"PATH": gpus.path}) as host, SshFleet(system, host):
        run = system.start(task("sleep 1000", resources=both, utilization_policy=policy))
        run = system.client.wait_run(run.id, timeout=500)

    assert (run.status, last_attempt(run).reason) == (
        api.RUN_STATUS_STOPPED,
        api.ATTEMPT_REASON_IDLE_GPU,
    )
    assert gpus.cards[1]["uuid"] in run.message and run.duration.seconds >= 300


def test_old_logs_events_and_samples_are_removed_and_costs_stay(tmp_path):
    short = "log_retention: 2s\nevent_retention: 2s\nmetrics_retention: 2s\nmetrics_interval: 1s\n"
    with System(tmp_path, PRICED + short + "audit_retention: 2s\n") as system:
        system.client.create_user("noted")  # Its audit event is committed with it.
        active = system.start(task("echo kept", "sleep 1000"))
        ended = system.start(task("echo old", "sleep 1000"))
        until(lambda: list(system.client.list_job_metrics(ended.id)))
        cost = system.finish(system.client.stop_run(ended.id)).cost_usd

        until(lambda: len(system.sql("SELECT 1 FROM runs.log_chunks")) == 1)
        until(lambda: not list(system.client.list_events()))
        until(lambda: not list(system.client.list_all_audit_events()))
        until(lambda: not list(system.client.list_job_metrics(ended.id)))

        with pytest.raises(NotFoundError, match="log_retention"):
            system.log(ended)
        assert (system.log(active), system.client.get_run(ended.id).cost_usd) == (b"kept\n", cost)
        assert system.logged_errors() == []
