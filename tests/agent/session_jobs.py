"""Running jobs to open sessions in: processes and containers, under root and an ordinary user."""

import contextlib
import os
import shlex
import sys
import tempfile
from pathlib import Path

import pytest

from tests.agent import session_driver
from tests.agent.driver import Agent
from tests.agent.session_driver import Session
from tests.support.tools import tool
from tests.support.waiting import until

NOBODY = 65534
SCRIPT = "echo ready; exec sleep 1000"


class Job:
    def __init__(self, agent, container=None):
        self.agent, self.container = agent, container
        self.id = agent.start_ready(
            SCRIPT,
            env={"GREETING": "it's me"},
            container=container,
            working_dir="/home/worker" if container else "",
        )
        self.folder = agent.attempt_folder(self.id)
        until((self.folder / "session.sock").exists)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end()

    def end(self):
        self.agent.stop(self.id, abort=True)
        self.agent.exited(self.id)

    def another(self, **fields):
        return Job(self.agent, self.container and {**self.container, **fields})

    def open(self, kind, **request):
        return Session(self.folder, kind=kind, **request)

    def start(self, command=None, tty=False, env=None):
        terminal = {"term": "vt100", "columns": 100, "rows": 30} if tty else None
        return self.open("exec", command=command, tty=terminal, env=env or {})

    def run(self, command, data=b"", **options):
        with self.start(command, **options) as session:
            return session.finish(data)

    def output(self, command, data=b""):
        result = self.run(command, data)
        assert (result.code, result.stderr) == (0, b"")
        return result.stdout.decode().strip()

    def is_running(self, pid):
        state = self.run(f"cat /proc/{pid}/stat").stdout.rpartition(b")")[2].split()[:1]
        return state not in ([], [b"Z"])

    def bridge(self, folder):
        """A program that speaks SFTP to the job, or that runs its arguments there as ssh does."""
        words = [sys.executable, session_driver.__file__, str(self.folder)]
        path = folder / "bridge"
        path.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        path.chmod(0o755)
        return str(path)


def container_of(engine, **fields):
    return {
        "image": engine.image,
        "registry_username": "",
        "registry_password": "",
        "entrypoint": [],
        "args": [],
        "user": "worker",
        "privileged": False,
        "shm_bytes": 0,
        "cpu_milli": 0,
        "memory_bytes": 0,
        "host_network": False,
        "volumes": [],
        **fields,
    }


def python_for_anyone():
    for python in (os.path.realpath(tool("python3.9")), "/usr/bin/python3"):
        if all(path.stat().st_mode & 0o001 for path in Path(python).parents):
            return python
    return pytest.skip("no Python here may be run by an ordinary user")


@contextlib.contextmanager
def running_agent(ordinary, engine=None):
    options = {"env": {"PATH": os.environ["PATH"], "DOCKER_HOST": engine.host if engine else ""}}
    with tempfile.TemporaryDirectory() as home:
        if ordinary and os.getuid() == 0:
            os.chown(home, NOBODY, NOBODY)
            options.update(user=NOBODY, group=NOBODY, extra_groups=[], cwd="/")
        python = python_for_anyone() if ordinary else sys.executable
        agent = Agent(Path(home) / "agent", python, **options)
        agent.up()
        try:
            yield agent
        finally:
            agent.down()
        assert "Traceback" not in (agent.folder / "shim.log").read_text()


@pytest.fixture(scope="module", params=["process", "container", "container-of-ordinary-user"])
def job(request):
    """Only one of these agents is root. The others are on Python 3.9, if that is within reach."""
    engine = None if request.param == "process" else request.getfixturevalue("docker")
    with (
        running_agent(request.param != "container", engine) as agent,
        Job(agent, engine and container_of(engine)) as running,
    ):
        running.engine = engine
        yield running


def where(*places):
    return pytest.mark.parametrize("job", places, indirect=True)


in_process = where("process")
in_containers = where("container", "container-of-ordinary-user")
