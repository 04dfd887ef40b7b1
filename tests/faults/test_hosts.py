"""GPUs keep to one holder, and hosts may be cut off, lost and restarted."""

import os
import random
from decimal import Decimal

import psutil
import pytest

from skerry.runs.v1 import runs_pb2 as api
from tests.support.fleets import SshFleet, shim_of
from tests.support.gpus import StandInGpus
from tests.support.jobs import assert_cost_is_right, gate, is_alive
from tests.support.sshd import Sshd
from tests.support.system import PRICED, System, last_attempt, paths_under, task
from tests.support.waiting import until

pytestmark = pytest.mark.journeys

ONE_GPU = {"gpu": {"count": {"min": 1, "max": 1}}}
TINY = {"cpu": {"count": {"min": 0.01}}}


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with System(tmp_path_factory.mktemp("home")) as system:
        yield system
        assert system.logged_errors() == []


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with System(tmp_path_factory.mktemp("home"), PRICED + "host_grace: 4s\n") as system:
        yield system
        assert system.logged_errors() == []


def test_ten_jobs_share_eight_gpus_while_the_shim_and_fleets_are_killed(system, tmp_path):
    gpus, in_use = StandInGpus(tmp_path / "gpus", 8), tmp_path / "in-use"
    in_use.mkdir()
    device = f'"{in_use}/$CUDA_VISIBLE_DEVICES"'  # A second holder's mkdir would fail.

    def running():
        return [
            run for run in system.client.list_runs(True) if run.status == api.RUN_STATUS_RUNNING
        ]

    with Sshd(env={"PATH": gpus.path}) as host, SshFleet(system, host, blocks="auto") as fleet:
        assert {(gpu.name, gpu.memory_gb) for gpu in fleet.instance().gpus} == {("H100", 80)}
        commands = (
            f"mkdir {device}",
            f'until [ -e "{tmp_path}/$SKERRY_RUN_NAME" ]; do sleep 0.1; done',
            f"rmdir {device}",
        )
        runs = [system.client.apply_run(task(*commands, resources=ONE_GPU)) for _ in range(10)]
        shim_of(host).kill()

        for left in (10, 9, 8):
            until(lambda: len(running()) == len(os.listdir(in_use)) == 8)
            assert len(list(system.client.list_runs(True))) == left
            assert {last_attempt(run).gpus[0] for run in running()} == set(os.listdir(in_use))
            ending = running()[0]
            (tmp_path / ending.name).touch()
            shim_of(host).kill()
            system.until_replaced("fleets", system.kill("fleets"))
            system.finish(ending)
        for run in runs:
            (tmp_path / run.name).touch()

        for run in runs:
            run = system.finish(run)
            assert run.status == api.RUN_STATUS_DONE
            eighth = Decimal(run.duration.ToNanoseconds()) / 10**9 / 8  # The host is $1 a second.
            assert Decimal(run.cost_usd) == pytest.approx(eighth, rel=Decimal("1e-6"))
        until(lambda: fleet.instance().allocated.gpus == 0)
        everything = system.run(
            task(
                'echo "$SKERRY_GPUS_NUM $CUDA_VISIBLE_DEVICES"',
                resources={"gpu": {"count": {"min": 8}}},
            )
        )
        count, devices = system.log(everything).decode().split()
        assert (count, set(devices.split(","))) == ("8", {card["uuid"] for card in gpus.cards})
        assert system.log(system.run(task('echo "[${CUDA_VISIBLE_DEVICES-unset}]"'))) == b"[]\n"


def test_a_gpu_that_vanishes_or_reports_errors_takes_no_new_work(system, tmp_path):
    gpus = StandInGpus(tmp_path, 3)
    with Sshd(env={"PATH": gpus.path}) as host, SshFleet(system, host, blocks="auto") as fleet:
        del gpus.cards[0]
        gpus.cards[0]["ecc.errors.uncorrected.volatile.total"] = "2"
        gpus.save()

        until(lambda: sum(bool(gpu.problem) for gpu in fleet.instance().gpus) == 2)

        shown = system.skerry("fleet", "get", fleet.name).stdout
        assert b"uncorrectable" in shown
        assert b"vanished" in shown
        assert last_attempt(system.run(task("true", resources=ONE_GPU))).gpus == [
            gpus.cards[1]["uuid"]
        ]


def test_a_short_cut_changes_nothing_and_logs_catch_up(system, tmp_path):
    with Sshd() as host, SshFleet(system, host) as fleet:
        run = system.start(task("echo $$", gate(tmp_path / "go"), "echo during"))
        shell = int(until(lambda: system.log(run)))

        host.cut()
        (tmp_path / "go").touch()
        until(lambda: not is_alive(shell) and fleet.statuses() == ["UNREACHABLE"])
        assert system.client.get_run(run.id).status == api.RUN_STATUS_RUNNING
        host.restore()

        run = system.finish(run)
        assert (run.status, system.log(run)) == (api.RUN_STATUS_DONE, b"%d\nduring\n" % shell)
        assert_cost_is_right(system, run)


def test_a_lost_hosts_gpu_stays_held_until_it_returns_and_confirms_the_stop(impatient, tmp_path):
    system, gpus = impatient, StandInGpus(tmp_path, 1)
    with Sshd(env={"PATH": gpus.path}) as host, SshFleet(system, host) as fleet:
        run = system.start(task("echo $$", "sleep 1000", resources=ONE_GPU))
        shell = int(until(lambda: system.log(run)))
        second = system.client.apply_run(task(f"! kill -0 {shell}", resources=ONE_GPU))

        host.cut()

        run = system.finish(run)
        assert last_attempt(run).reason == api.ATTEMPT_REASON_INTERRUPTED
        assert (is_alive(shell), fleet.instance().allocated.gpus) == (True, 1)
        assert system.client.get_run(second.id).status == api.RUN_STATUS_QUEUED

        host.restore()

        assert system.finish(second).status == api.RUN_STATUS_DONE
        assert system.finish(run) == run


def test_an_outage_of_the_control_plane_longer_than_the_grace_interrupts_nothing(
    impatient, tmp_path
):
    system = impatient
    with Sshd() as host, SshFleet(system, host):
        run = system.start(
            task("sleep 5", f"touch {tmp_path}/past", gate(tmp_path / "go"), "echo whole")
        )

        system.down()
        until((tmp_path / "past").exists)
        system.up()
        (tmp_path / "go").touch()

        assert system.log(system.finish(run)) == b"whole\n"
        assert system.finish(run).status == api.RUN_STATUS_DONE


def test_a_restarted_host_rejoins_by_itself(system):
    with Sshd() as host, SshFleet(system, host):
        run = system.start(task("sleep 1000"))

        host.reboot()

        assert last_attempt(system.finish(run)).reason == api.ATTEMPT_REASON_INTERRUPTED
        assert system.run(task("true")).status == api.RUN_STATUS_DONE


def test_force_ends_the_attempts_of_a_host_that_is_gone(system):
    with Sshd() as host, SshFleet(system, host) as fleet:
        run = system.start(task("sleep 1000"))
        host.cut()
        until(lambda: fleet.statuses() == ["UNREACHABLE"])
        assert b"--force" in system.skerry("fleet", "delete", fleet.name, "-y").stderr

        system.skerry("fleet", "delete", fleet.name, "-y", "--force")

        assert "declared gone" in system.finish(run).message
        assert fleet.name not in {one.name for one in system.client.list_fleets()}


def test_a_silent_host_delays_no_other(system):
    with Sshd() as silent, Sshd() as sound, SshFleet(system, silent, sound) as fleet:
        first, second = ([{"name": one.name}] for one in fleet.instances())
        silent.freeze()
        stuck = system.client.apply_run(task("true", instances=first))
        until(lambda: system.client.get_run(stuck.id).status == api.RUN_STATUS_PROVISIONING)

        assert system.run(task("true", instances=second)).status == api.RUN_STATUS_DONE

        assert system.client.get_run(stuck.id).status == api.RUN_STATUS_PROVISIONING
        silent.thaw()
        assert system.finish(stuck).status == api.RUN_STATUS_DONE


def test_fifty_jobs_share_one_connection(system):
    with Sshd() as host, SshFleet(system, host):
        runs = [
            system.client.apply_run(task("echo up", "sleep 1000", resources=TINY))
            for _ in range(50)
        ]

        until(lambda: all(map(system.log, runs)))

        assert (host.connections(), host.logins()) == (1, 1)


@pytest.mark.parametrize("count", [100, pytest.param(1000, marks=pytest.mark.faults)])
@pytest.mark.timeout(900)
def test_after_many_jobs_and_disconnects_all_is_back_where_it_began(system, tmp_path, count):
    with Sshd() as host, SshFleet(system, host):
        gateway, shim = psutil.Process(system.pid("agent-gateway")), shim_of(host)

        def footprint():
            files = {path for path in paths_under(host.agent_dir) if "tombstones" not in path.parts}
            return gateway.num_fds(), shim.num_fds(), len(host.agent_processes()), files

        def is_back():
            *counts, files = footprint()
            # Each pool may have opened its last few connections since.
            spare = (5, 5, 0)
            return files == before[-1] and all(
                n <= old + more for n, old, more in zip(counts, before, spare, strict=False)
            )

        before, chance, runs = footprint(), random.Random(count), []
        for _ in range(count):
            runs.append(
                system.client.apply_run(task(f"echo $SKERRY_RUN_NAME | tee -a {tmp_path}/starts"))
            )
            if chance.random() < 0.06:
                host.drop_connections()

        for run in runs:
            assert system.log(system.finish(run)) == f"{run.name}\n".encode()
        assert sorted((tmp_path / "starts").read_text().split()) == sorted(run.name for run in runs)
        until(is_back, "descriptors, processes and files to be back")
        assert host.logins() > 1
        assert host.connections() == 1
        assert (
            sum(path.stat().st_size for path in host.agent_dir.glob("tombstones/*")) <= 16 * count
        )
