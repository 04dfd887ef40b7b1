"""The agent's folder is deleted or replaced while jobs run."""

import shutil
import signal
import subprocess
import sys
import time

import pytest

from skerry.runs.v1 import runs_pb2 as api
from skerry_agent import processes
from tests.support.fleets import SshFleet, shim_of
from tests.support.gpus import StandInGpus
from tests.support.sshd import Sshd
from tests.support.system import System, last_attempt, task
from tests.support.waiting import until

pytestmark = pytest.mark.journeys

ONE_GPU = {"gpu": {"count": {"min": 1, "max": 1}}}


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with System(tmp_path_factory.mktemp("home")) as system:
        yield system
        assert system.logged_errors() == []


def delete(folder):
    # In one step, so that the agent never sees a part of it.
    shutil.rmtree(folder.rename(folder.with_name("deleted")))


def replace_with_a_copy(folder):
    old = folder.rename(folder.with_name("old"))
    shutil.copytree(old, folder, ignore=shutil.ignore_patterns("*.sock", "attempts"))


def start_and_see_running(system, spec):
    run = system.start(spec)
    until(lambda: system.log(run))
    return run, time.monotonic()


def assert_interrupted_after(system, run, seconds):
    run = system.finish(run)
    assert last_attempt(run).reason == api.ATTEMPT_REASON_INTERRUPTED
    assert run.duration.ToTimedelta().total_seconds() >= seconds
    return run


@pytest.mark.parametrize("wipe", [delete, replace_with_a_copy])
def test_the_next_job_gets_the_gpu_only_when_all_of_the_first_is_gone(system, tmp_path, wipe):
    gpus, lock = StandInGpus(tmp_path, 1), tmp_path / "gpu.lock"
    env = {"PATH": gpus.path, "DOCKER_HOST": f"unix://{tmp_path}/no-engine"}
    with Sshd(env=env) as host, SshFleet(system, host):
        # Each of its processes holds the lock, one of them from a session of its own.
        commands = (f"exec 9>{lock}", "flock 9", "(setsid sleep 1000 &)", "echo up", "sleep 1000")
        first, began = start_and_see_running(system, task(*commands, resources=ONE_GPU))
        second = system.client.apply_run(task(f"flock -n {lock} true", resources=ONE_GPU))
        old = host.agent_processes()
        shim_of(host).suspend()  # It is for `start` to clear up.

        wipe(host.agent_dir)
        ran = time.monotonic() - began
        host.drop_connections()

        assert system.finish(second).status == api.RUN_STATUS_DONE
        assert not any(map(processes.is_alive, old))
        assert_interrupted_after(system, first, ran)


def test_a_new_agent_removes_its_folders_containers_and_no_others(system, docker, tmp_path):
    env = {"DOCKER_HOST": docker.host}
    with Sshd(env=env) as host, Sshd(env=env) as other, SshFleet(system, host, other) as fleet:
        (lost, _), (kept, _) = (
            start_and_see_running(
                system, task("echo up", "sleep 1000", image=docker.image, instances=[{"name": n}])
            )
            for n in (one.name for one in fleet.instances())
        )
        host.cut()  # First, or the gateway would start the agent again.
        old = host.agent_processes()
        processes.send(old, signal.SIGKILL)
        program = shutil.copy(host.agent_dir / "agent.pyz", tmp_path)

        shutil.rmtree(host.agent_dir)

        no_engine = {"DOCKER_HOST": f"unix://{tmp_path}/no-engine"}
        start = [sys.executable, "-I", program, "start", host.agent_dir]
        refused = subprocess.run(start, env=no_engine, capture_output=True)
        assert (refused.returncode, b"a container is left" in refused.stderr) == (1, True)
        shutil.rmtree(host.agent_dir)
        host.restore()

        assert last_attempt(system.finish(lost)).reason == api.ATTEMPT_REASON_INTERRUPTED
        (left,) = docker.containers()
        assert (left["Labels"]["skerry.run_name"], left["State"]) == (kept.name, "running")
        system.client.stop_run(kept.id, abort=True)
        until(lambda: docker.containers() == [])


def test_a_connected_shim_notices_ends_its_jobs_and_is_replaced(system, docker):
    with Sshd(env={"DOCKER_HOST": docker.host}) as host, SshFleet(system, host):
        started = [
            start_and_see_running(system, task("echo up", "sleep 1000", **keys))
            for keys in ({}, {"image": docker.image})
        ]
        old = host.agent_processes()

        delete(host.agent_dir)
        seen = [time.monotonic()]

        def one_has_ended():
            now = time.monotonic()
            return not all(map(processes.is_alive, old)) or seen.append(now)

        until(one_has_ended)
        # Less a second, since the two do not end at the same instant.
        ran = [(run, seen[-1] - began - 1) for run, began in started]
        runs = [assert_interrupted_after(system, *each) for each in ran]
        assert any("folder on the host was deleted" in run.message for run in runs)
        assert system.run(task("true")).status == api.RUN_STATUS_DONE
        assert not any(map(processes.is_alive, old))
        assert docker.containers() == []
