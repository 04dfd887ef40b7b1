"""Containers run once and leave nothing, whatever dies."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from skerry_agent import docker as engines
from skerry_agent import images
from skerry_agent.container_config import bind
from skerry_agent.journal import Journal
from skerry_agent.shell import StartFailed
from tests.agent.archives import archive, member
from tests.agent.driver import Agent, container_of, input_of, kill, start_of, until

NOBODY = 65534
WAITS = "echo ready; sleep 600"


@pytest.fixture
def agent(make_agent, docker):
    own = make_agent(env={**os.environ, "DOCKER_HOST": docker.host})
    own.up()
    yield own
    assert docker.containers() == []


@pytest.fixture
def ordinary_agent(docker):
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, NOBODY, NOBODY)
        python = shutil.which("python3", path="/usr/bin")
        options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": home}
        own = Agent(Path(home, "agent"), python, env={"DOCKER_HOST": docker.host}, **options)
        own.up()
        yield own
        own.down()
        assert "Traceback" not in (own.folder / "shim.log").read_text()
    assert docker.containers() == []


def test_a_container_outlives_the_shim_and_is_not_started_twice(agent, docker):
    start = start_of(WAITS, container=container_of(docker.image), working_dir="/tmp")
    agent.send([start])
    agent.await_output(attempt_id := start["attempt_id"], b"ready")
    kill(agent.shim())
    agent.up()
    agent.send([start])

    assert agent.states()[attempt_id]["working_dir"] == "/tmp"
    assert len(docker.containers()) == 1
    agent.down()
    agent.up()
    assert agent.exited(attempt_id)["cause"] == "interrupted"
    assert agent.output(attempt_id) == b"ready\n"


@pytest.mark.parametrize("rebooted", [False, True])
def test_the_container_of_a_dead_runner_is_gone_before_the_attempt_ends(agent, docker, rebooted):
    attempt_id = agent.start_ready(WAITS, container=container_of(docker.image))
    if rebooted:
        kill(agent.shim())
        anchor = Journal(agent.attempt_folder(attempt_id)).anchor
        anchor.write({**anchor.read(), "boot_id": "an earlier one"})
    kill(*agent.processes("skerry-runner"))
    agent.up()

    state = agent.exited(attempt_id)
    assert docker.containers() == []
    assert (state["cause"], "restarted" in state["message"]) == ("interrupted", rebooted)


def test_an_engine_restart_interrupts_the_job(agent, docker):
    container = container_of(docker.image)
    kept, stopped = (agent.start_ready(WAITS, container=container) for _ in range(2))
    docker.stop()
    try:
        agent.stop(stopped)
        assert agent.exited(stopped)["cause"] == "stopped"
        agent.forget(stopped)
        assert "Docker is not" in agent.run("true", container=container)[0]["message"]
    finally:
        docker.start()

    state = agent.exited(kept)
    assert (state["cause"], state["exit_code"]) == ("interrupted", None)
    assert "Docker" in state["message"]
    until(lambda: not docker.containers() and not agent.attempt_folder(stopped).exists())


@pytest.mark.parametrize("shell", [True, False])
def test_an_ordinary_user_is_left_none_of_roots_files(ordinary_agent, docker, shell):
    agent = ordinary_agent
    command = ["/bin/busybox", "mkdir", "-p", "-m", "700", "roots/own"]
    container = container_of(docker.make_image(f"own:{shell}", shell=shell), entrypoint=command)
    inputs = [input_of("f", upload=agent.upload(archive(member("f"))))]
    state, _ = agent.run("", container=container, inputs=inputs)

    assert state["exit_code"] == 0
    assert {path.lstat().st_uid for path in agent.folder.rglob("*")} == {NOBODY}


def test_an_ordinary_user_can_stop_and_abort_roots_processes(ordinary_agent, docker):
    agent = ordinary_agent
    script = "trap 'echo heard' TERM; echo ready; while :; do sleep 0.05; done"
    attempt_id = agent.start_ready(script, container=container_of(docker.image))
    agent.stop(attempt_id)
    agent.await_output(attempt_id, b"heard")
    agent.stop(attempt_id, abort=True)
    assert agent.exited(attempt_id)["exit_code"] == 137


def test_a_sessions_container_that_never_started_is_removed_too(ordinary_agent, docker):
    attempt_id = ordinary_agent.start_ready(WAITS, container=container_of(docker.image))
    (folder := ordinary_agent.attempt_folder(attempt_id) / "deputy").mkdir()
    config = {"Image": docker.image, "HostConfig": {"Mounts": [bind(folder, "/deputy")]}}
    docker.engine.json("POST", "/containers/create", config)
    ordinary_agent.stop(attempt_id)

    ordinary_agent.exited(attempt_id)
    assert docker.containers() == []


def test_a_pull_that_stalls_is_given_up(docker):
    with docker.silent_registry() as address, pytest.raises(StartFailed, match="no progress"):
        images.pull(docker.socket, container_of(f"{address}/slow"), print, stall_seconds=0.2)


def test_the_probe_says_what_is_missing(docker, monkeypatch, tmp_path):
    def probe(address):
        monkeypatch.setenv("DOCKER_HOST", address)
        return engines.probe()

    assert probe(docker.host) == ""
    assert "Install or start it" in probe(f"unix://{tmp_path}/none")
    assert "not a unix:// address" in probe("tcp://127.0.0.1:1")
