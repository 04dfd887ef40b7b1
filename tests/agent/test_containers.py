"""Jobs in containers, on a real engine."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from skerry_agent import images
from skerry_agent.container_config import Blueprint
from tests.agent.archives import archive, folder, member, symlink
from tests.agent.driver import Agent, container_of, input_of, start_of

# The shell dies of SIGTERM at once. Its child takes a while over it.
SLOW_TO_STOP = """
sh -c 'trap "sleep 0.3; echo saved; exit" TERM; echo ready; while :; do sleep 0.05; done' &
wait
"""
DEAF = "trap '' TERM; echo ready; while :; do sleep 1; done"


@pytest.fixture(scope="module")
def agent(tmp_path_factory, docker):
    environment = {**os.environ, "DOCKER_HOST": docker.host}
    shared = Agent(tmp_path_factory.mktemp("shared") / "agent", env=environment)
    shared.up()
    yield shared
    shared.down()
    assert "Traceback" not in (shared.folder / "shim.log").read_text()


@pytest.fixture(autouse=True)
def leaves_nothing(docker):
    yield
    assert (docker.containers(), docker.volumes()) == ([], [])


@pytest.fixture
def box(docker):
    return lambda **fields: container_of(fields.pop("image", docker.image), **fields)


def inspect(docker, attempt_id):
    return docker.engine.json("GET", f"/containers/skerry-{attempt_id}/json")


def test_a_long_script_gives_exact_ordered_output_and_its_exit_code(agent, box):
    script = (
        f"#{'x' * 2**20}\n"
        r"printf '\0\377\r\n'; for i in $(seq 300); do echo o$i; echo e$i >&2; done"
        "\nid -u; head -c 3000000 /dev/zero; exit 7"
    )
    state, output = agent.run(script, container=box(user="worker"))

    lines = "".join(f"o{i}\ne{i}\n" for i in range(1, 301)).encode()
    assert output == b"\0\377\r\n" + lines + b"1234\n" + bytes(3_000_000)
    assert (state["cause"], state["exit_code"], state["working_dir"]) == ("exited", 7, "/")


def test_the_environment_arrives_whole_and_the_engine_does_not_store_it(agent, docker, box):
    image = docker.make_image("cuda:1", {"Env": ["NVIDIA_VISIBLE_DEVICES=all", "OWN=1", "A=old"]})
    env = {"A": "s3cret 'é' \"$x\" \\ `y`\n\n", "EMPTY": "", "NVIDIA_VISIBLE_DEVICES": "all"}
    script = "cat /proc/$$/environ; echo ready; sleep 60"
    attempt_id = agent.start_ready(script, env=env, container=box(image=image))

    seen = dict(entry.split("=", 1) for entry in agent.output(attempt_id).decode().split("\0")[:-1])
    assert seen.items() >= {**env, "OWN": "1", "NVIDIA_VISIBLE_DEVICES": "void"}.items()
    stored = inspect(docker, attempt_id)
    assert "s3cret" not in json.dumps(stored)
    assert "NVIDIA_VISIBLE_DEVICES=void" in stored["Config"]["Env"]
    assert stored["HostConfig"]["LogConfig"]["Type"] == "none"
    agent.stop(attempt_id, abort=True)
    state = agent.exited(attempt_id)
    assert (state["cause"], state["exit_code"]) == ("aborted", 137)


def test_limits_volumes_and_the_bridge(agent, docker, box, tmp_path):
    image = docker.make_image("busy:1", {"Volumes": {"/anon": {}}, "ExposedPorts": {"80/tcp": {}}})
    container = box(
        image=image,
        host_network=False,
        shm_bytes=100 << 20,
        cpu_milli=500,
        memory_bytes=64 << 20,
        volumes=[{"instance_path": str(tmp_path / "new"), "path": "/data"}],
    )
    script = "echo kept >/data/file; df -m /dev/shm; ip -o link; echo ready; sleep 60"
    attempt_id = agent.start_ready(script, container=container)

    stored = inspect(docker, attempt_id)
    limits = [stored["HostConfig"][name] for name in ("NanoCpus", "Memory", "MemorySwap")]
    assert limits == [500_000_000, 64 << 20, 64 << 20]
    assert stored["NetworkSettings"]["Ports"] == {"80/tcp": None}
    assert {b"100", b"lo:"} <= set(agent.output(attempt_id).split())
    assert b"eth0" in agent.output(attempt_id)
    assert (tmp_path / "new/file").read_text() == "kept\n"
    agent.stop(attempt_id)
    assert agent.exited(attempt_id)["exit_code"] == 143


@pytest.mark.parametrize(
    ("fields", "printed"),
    [
        ({}, b"entry own\n"),
        ({"args": ["a  b", "$c"]}, b"entry a  b $c\n"),
        ({"entrypoint": ["pwd"]}, b"/home\n"),
    ],
)
def test_with_no_script_the_entrypoint_runs(agent, docker, box, fields, printed):
    config = {"Entrypoint": ["/bin/echo", "entry"], "Cmd": ["own"], "WorkingDir": "/home"}
    image = docker.make_image("entry:1", config)
    assert agent.run("", container=box(image=image, **fields))[1] == printed


def test_bash_is_preferred_and_shell_overrides_it(agent, docker, box):
    container = box(image=docker.make_image("bash:1", files={"bin/bash": "#!/bin/sh\necho bash"}))
    assert agent.run("echo other", container=container)[1] == b"bash\n"
    assert agent.run("echo other", container=container, shell="ash")[1] == b"other\n"


def test_an_image_with_no_shell_runs_its_entrypoint(agent, docker, box):
    image = docker.make_image("bare:1", shell=False)
    command = ["/bin/busybox", "sh", "-c", "echo $A; echo ready >&2; exec busybox sleep 60"]
    attempt_id = agent.start_ready(
        "", env={"A": "b"}, container=box(image=image, entrypoint=command)
    )
    agent.stop(attempt_id)

    assert agent.exited(attempt_id)["exit_code"] == 143
    assert sorted(agent.output(attempt_id).split()) == [b"b", b"ready"]
    assert "no /bin/sh" in agent.run("true", container=box(image=image))[0]["message"]


@pytest.mark.parametrize(
    ("fields", "settings", "words"),
    [
        ({"shell": "fish"}, {}, "no shell 'fish'"),
        ({}, {"user": "stranger"}, "no such user"),
        ({"working_dir": "here"}, {}, "not an absolute path"),
        ({"env": {"A": "x" * 2**17}}, {}, "larger than Linux allows"),
        ({}, {"memory_bytes": 1}, "Minimum memory"),
    ],
)
def test_a_container_that_cannot_start_says_why(agent, box, fields, settings, words):
    state, output = agent.run("echo ran", container=box(**settings), **fields)
    assert (state["cause"], state["started_us"], output) == ("start_failed", None, b"")
    assert words in state["message"]


def test_nvidia_gpus_without_the_toolkit(agent, box):
    state, _ = agent.run("true", container=box(), gpus=["GPU-0000"])
    assert state["cause"] == "start_failed"
    # With the toolkit it is the made-up GPU that fails.
    has_toolkit = shutil.which("nvidia-container-runtime-hook")
    assert ("nvidia-smi" if has_toolkit else "NVIDIA Container Toolkit") in state["message"]


def test_the_engine_is_asked_for_the_jobs_own_nvidia_gpus(docker, box, tmp_path):
    (tmp_path / "script").touch()
    start = start_of("true", gpus=["GPU-a", "GPU-b"])
    blueprint = Blueprint(start, box(), images.find(docker.engine, docker.image), tmp_path)
    docker.engine.json("POST", "/containers/create?name=skerry-gpus", blueprint.with_init())
    stored = inspect(docker, "gpus")
    docker.engine.json("DELETE", "/containers/skerry-gpus")

    (request,) = stored["HostConfig"]["DeviceRequests"]
    assert (request["Driver"], request["DeviceIDs"]) == ("nvidia", ["GPU-a", "GPU-b"])
    assert "NVIDIA_VISIBLE_DEVICES=GPU-a,GPU-b" in stored["Config"]["Env"]


def image_whose_sh_is(docker, name):
    program = shutil.which(name) or pytest.skip(f"{name} is not installed")
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))
    files = {path[1:]: Path(path).read_bytes() for path in libraries}
    return docker.make_image(f"{name}:sh", files={**files, "bin/sh": Path(program).read_bytes()})


@pytest.mark.parametrize("sh", ["busybox", "dash", "bash"])
def test_a_stop_lets_a_child_finish_after_the_shell_has_died(agent, docker, box, sh):
    image = docker.image if sh == "busybox" else image_whose_sh_is(docker, sh)
    attempt_id = agent.start_ready(
        'printf %s "$A$UID"' + SLOW_TO_STOP,
        env={"A": "é'\\\n", "UID": "5"},
        container=box(image=image, user="worker"),
    )
    assert agent.output(attempt_id).startswith("é'\\\n".encode())
    agent.stop(attempt_id)

    state = agent.exited(attempt_id)
    assert (state["cause"], state["exit_code"]) == ("stopped", 143)
    assert agent.output(attempt_id).endswith(b"saved\n")


def test_a_deaf_job_is_killed_after_its_stop_duration(agent, box):
    attempt_id = agent.start_ready(DEAF, container=box(), stop_duration_ms=200)
    agent.stop(attempt_id)
    state = agent.exited(attempt_id)
    assert (state["cause"], state["exit_code"]) == ("stopped", 137)


def test_leftovers_are_ended_and_the_exit_code_stays_the_shells(agent, box):
    state, _ = agent.run("setsid sleep 600 & exit 3", container=box())
    assert (state["cause"], state["exit_code"]) == ("exited", 3)


def test_running_out_of_memory(agent, box):
    state, _ = agent.run("tail /dev/zero", container=box(memory_bytes=32 << 20))
    assert (state["cause"], state["exit_code"]) == ("out_of_memory", 137)
    assert "32 MB" in state["message"]
    assert "resources.memory" in state["message"]


def test_a_missing_image_is_pulled_with_its_login(agent, docker, box):
    login = {"registry_username": docker.username, "registry_password": docker.password}
    with agent.events() as events:
        attempt_id = agent.start("cat /origin", container=box(image=docker.private_image, **login))
        assert events.exited(attempt_id)["progress"] == ""
    docker.remove_image(docker.private_image)

    assert agent.output(attempt_id) == docker.private_image.encode()


@pytest.mark.parametrize(
    ("image", "password", "words"),
    [
        ("127.0.0.1:5000/public/unauthorized", "", "has no image"),
        ("127.0.0.1:5001/private/busybox:1", "", "wants a login"),
        ("127.0.0.1:5001/private/busybox:1", "wrong-password", "refused the login"),
        ("127.0.0.1:5009/public/busybox:1", "", "cannot reach the registry"),
        ("127.0.0.1:5000/Upper", "", "is not valid"),
        ("../info?", "", "is not valid"),
    ],
)
def test_a_failed_pull_says_why(agent, box, image, password, words):
    login = {"registry_username": password and "tester", "registry_password": password}
    state, _ = agent.run("true", container=box(image=image, **login))
    assert (state["cause"], state["started_us"]) == ("pull_failed", None)
    assert words in state["message"]


def test_a_pull_is_shown_and_a_stop_ends_it(agent, docker, box):
    with docker.silent_registry() as address, agent.events() as events:
        attempt_id = agent.start("true", container=box(image=f"{address}/slow"))
        pulling = events.wait(attempt_id, lambda state: state["progress"])
        agent.stop(attempt_id)
        state = events.exited(attempt_id)
    assert (pulling["phase"], pulling["progress"]) == ("starting", f"Pulling {address}/slow")
    assert (state["cause"], state["started_us"]) == ("stopped", None)


def test_inputs_land_anywhere_in_the_container_and_nowhere_on_the_host(agent, box, tmp_path):
    file = agent.upload(archive(member("f", b"F")))
    tree = agent.upload(archive(folder("d"), member("d/g", b"G")))
    paths = [".", "~", "~/.config/x", "../../../up", "/etc/", f"{tmp_path}/abs"]
    inputs = [input_of(path, upload=file) for path in paths] + [input_of("d", upload=tree)]
    script = (
        f"set -e; cat f ~/f ~/.config/x /up /etc/f {tmp_path}/abs d/g; pwd; echo ~; id -un; "
        "echo more >>f; touch new d/new"
    )
    state, output = agent.run(script, container=box(user="worker"), inputs=inputs)

    assert output == b"FFFFFFG/workflow\n/home/worker\nworker\n"
    assert (state["exit_code"], state["working_dir"]) == (0, "/workflow")
    assert os.listdir(tmp_path) == []


def test_inputs_leave_the_rest_of_a_stated_working_dir_in_sight(agent, box):
    inputs = [input_of("f", upload=agent.upload(archive(member("f"))))]
    _, output = agent.run("ls", container=box(), inputs=inputs, working_dir="/home")
    assert output == b"f\nworker\n"


def test_inputs_that_would_reach_the_hosts_folders_are_refused(agent, box, tmp_path):
    link = agent.upload(archive(folder("d"), symlink("d/out", tmp_path)))
    file = agent.upload(archive(member("f")))
    container = box(volumes=[{"instance_path": str(tmp_path), "path": "/data"}])
    for words, inputs in {
        "in the volume": [input_of("/data/f", upload=file)],
        "symbolic link": [input_of("/d", upload=link), input_of("/d/out/f", upload=file)],
        "container's `/`": [input_of("/", upload=link)],
    }.items():
        assert words in agent.run("true", container=container, inputs=inputs)[0]["message"]
    assert os.listdir(tmp_path) == []
