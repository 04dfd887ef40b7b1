"""Containers, from a file to the engine of an SSH host and back."""

import pytest

from skerry.runs.v1 import runs_pb2 as api
from tests.support.fleets import SshFleet
from tests.support.gpus import StandInGpus
from tests.support.sshd import Sshd
from tests.support.system import PRICED, System, last_attempt, task
from tests.support.waiting import until

pytestmark = pytest.mark.journeys


@pytest.fixture(scope="module")
def system(tmp_path_factory, docker):
    images = f"images: {{default: '{docker.image}', python: 'skerry-test/python:{{python}}'}}\n"
    with System(tmp_path_factory.mktemp("home"), PRICED + images) as system:
        yield system
        assert system.logged_errors() == []


@pytest.fixture(scope="module")
def host(docker):
    with Sshd(ordinary_user=True, env={"DOCKER_HOST": docker.host}) as host:
        yield host


@pytest.fixture(scope="module")
def shared_fleet(system, host):
    with SshFleet(system, host, runtime=None) as fleet:
        yield fleet


@pytest.fixture(autouse=True)
def fleet(shared_fleet, docker):
    keys = dict(shared_fleet.keys)
    yield shared_fleet
    until(lambda: docker.containers() == [])
    if shared_fleet.keys != keys:
        shared_fleet.keys = keys
        shared_fleet.apply()


def test_a_file_runs_in_a_private_image_with_its_inputs_volume_user_and_limits(
    system, docker, tmp_path
):
    (tmp_path / "data").mkdir(mode=0o755)
    (tmp_path / "data/kept").write_text("volume\n")
    (tmp_path / "near").write_text("relative\n")
    (tmp_path / "far").write_text("absolute\n")
    system.client.set_secret("REGISTRY", docker.password)
    docker.remove_image(docker.private_image)
    (tmp_path / "task.yml").write_text(f"""
type: task
image: {docker.private_image}
registry_auth:
  username: {docker.username}
  password: ${{{{ secrets.REGISTRY }}}}
user: worker
volumes: [{tmp_path}/data:/data]
files: [near, far:/etc/far]
env: [WORD=it's]
resources: {{cpu: 0.5, memory: 64MB, shm_size: 32MB}}
commands:
  - cat /data/kept near /etc/far
  - echo "$(id -un) $WORD $SKERRY_GPUS_NUM"
  - cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes
  - df -k /dev/shm | awk 'END {{ print $2 }}'
  - exit 3
""")

    done = system.skerry("apply", "-f", tmp_path / "task.yml", "-y", check=False)

    shown = ["volume", "relative", "absolute", "worker it's 0", str(64 * 2**20), str(32 * 2**10)]
    assert (done.stdout.decode().splitlines(), done.returncode) == (shown, 3), done.stderr


def test_an_entrypoint_takes_the_commands_as_its_arguments(system, docker):
    run = system.run(task("a b", "$HOME", image=docker.image, entrypoint="printf '[%s]'"))

    assert system.log(run) == b"[a b][$HOME]"


def test_a_run_with_no_image_gets_the_configured_one(system, docker):
    docker.make_image("skerry-test/python:3.10", {"Env": ["WHICH=python 3.10"]})

    assert system.log(system.run(task("ls /.dockerenv"))) == b"/.dockerenv\n"
    assert system.log(system.run(task("echo $WHICH", python="3.10"))) == b"python 3.10\n"


def test_a_job_that_shares_its_host_gets_a_bridge_and_a_whole_host_job_its_network(system, fleet):
    assert b"docker0" not in system.log(system.run(task("ip link")))

    fleet.keys["blocks"] = 1
    fleet.apply()

    assert b"docker0" in system.log(system.run(task("ip link")))


def test_under_process_only_a_job_that_needs_a_container_gets_one(system, fleet, host, docker):
    fleet.keys["runtime"] = "process"
    fleet.apply()

    assert system.log(system.run(task("pwd"))).startswith(bytes(host.agent_dir))
    assert system.log(system.run(task("ls /.dockerenv", image=docker.image))) == b"/.dockerenv\n"


def test_an_unknown_image_and_a_memory_kill_each_have_their_own_reason(system, docker):
    unknown = system.run(task("true", image="127.0.0.1:5000/public/absent:1"))
    greedy = system.run(task("tail /dev/zero", resources={"memory": {"min_gb": 1 / 32}}))

    assert last_attempt(unknown).reason == api.ATTEMPT_REASON_PULL_FAILED
    assert "public/absent:1" in unknown.message
    assert last_attempt(greedy).reason == api.ATTEMPT_REASON_OUT_OF_MEMORY
    assert "resources.memory" in greedy.message
    assert system.run(task("true")).status == api.RUN_STATUS_DONE


def test_a_container_outlives_the_gateway_and_is_stopped_politely(system):
    run = system.start(task("trap 'echo saved; exit' TERM", "echo ready", "sleep 1000 & wait"))
    until(lambda: system.log(run))
    system.until_replaced("agent-gateway", system.kill("agent-gateway"))

    system.client.stop_run(run.id)

    assert system.log(system.finish(run)) == b"ready\nsaved\n"


def test_a_gpu_request_reaches_the_engine_and_a_missing_runtime_is_explained(
    system, docker, tmp_path
):
    gpus = StandInGpus(tmp_path, 1)
    with (
        Sshd(env={"DOCKER_HOST": docker.host, "PATH": gpus.path}) as host,
        SshFleet(system, host, runtime="docker"),
    ):
        run = system.run(task("true", resources={"gpu": {}}))

    assert last_attempt(run).gpus == [gpus.cards[0]["uuid"]]
    assert "NVIDIA Container Toolkit" in run.message
