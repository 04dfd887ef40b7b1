import socket
from pathlib import Path

import pytest

from tests.cli.shell import Shell
from tests.support.system import task, unique_name


@pytest.fixture
def offline(tmp_path: Path) -> Shell:
    """A shell whose home has never had a server."""
    return Shell(tmp_path / "home", tmp_path)


@pytest.fixture
def closed_address():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def shell(system, tmp_path: Path):
    """A shell for the shared server. Runs that the test leaves active are aborted."""
    before = {run.id for run in system.client.list_runs(active_only=True)}
    yield Shell(system.home, tmp_path)
    for run in list(system.client.list_runs(active_only=True)):
        if run.id not in before:
            system.finish(system.client.stop_run(run.id, abort=True))


@pytest.fixture
def queued(system, shell):
    """A run that waits for the CPUs that another holds."""
    cpus = system.client.get_fleet("local").instances[0].total.cpus
    whole_host = {"cpu": {"count": {"min": cpus}}}
    system.start(task("sleep 600", name=unique_name("hog"), resources=whole_host))
    run = system.client.apply_run(task("true", resources=whole_host))
    return next(run for run in system.client.watch_run(run.id) if "room" in run.message)
