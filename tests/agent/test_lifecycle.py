import io
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from skerry_agent import bundle
from tests.agent.driver import Agent, is_alive, kill, until
from tests.support.tools import tool

NOBODY = 65534


def working_python(name: str, path: str | None = None, **options) -> str:
    python = shutil.which(name, path=path)
    check = "import sys, ctypes; sys.exit(sys.version_info < (3, 9))"
    if (
        not python
        or subprocess.run([python, "-c", check], capture_output=True, **options).returncode
    ):
        pytest.skip(f"there is no working {name}")
    return python


def test_the_bundle_depends_on_the_sources_alone(tmp_path):
    package = Path(bundle.__file__).parent
    shutil.copytree(package, tmp_path / package.name, copy_function=shutil.copyfile)
    script = "import sys; from skerry_agent.bundle import build; sys.stdout.buffer.write(build())"

    built = subprocess.check_output([sys.executable, "-S", "-c", script], cwd=tmp_path)

    assert built == bundle.build()


def test_starts_at_once_make_one_private_detached_shim(make_agent, tmp_path):
    deep = tmp_path / ("d" * 120) / "a folder"
    deep.parent.mkdir()
    agent = make_agent(deep)

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: agent.up(), range(3)))

    shim = agent.shim()
    assert set(agent.processes()) == {shim, agent.forker()}
    assert (shim.cmdline()[-2], agent.forker().cmdline()[-2]) == ("shim", "runner")
    assert os.getsid(shim.pid) == shim.pid
    assert stat.S_IMODE(deep.stat().st_mode) == 0o700
    assert agent.run("echo deep")[1] == b"deep\n"


def test_another_bundle_replaces_the_shim_and_leaves_the_jobs(own_agent):
    attempt_id = own_agent.start_ready("echo ready; sleep 600")
    old = [own_agent.shim(), own_agent.forker()]
    host, states = own_agent.host(), own_agent.states()
    newer = io.BytesIO(own_agent.bundle.read_bytes())
    with zipfile.ZipFile(newer, "a") as archive:
        archive.writestr("newer", "")
    own_agent.bundle.write_bytes(newer.getvalue())

    own_agent.up()

    until(lambda: not any(map(is_alive, old)))
    assert (own_agent.host(), own_agent.states()) == (host, states)
    own_agent.stop(attempt_id)
    assert own_agent.exited(attempt_id)["cause"] == "stopped"


def test_stop_does_nothing_where_nothing_ran(make_agent):
    agent = make_agent()
    agent.down()
    assert not agent.folder.exists()


@pytest.mark.parametrize("obstacle", ["agent", "agent/attempts"])
def test_a_start_that_fails_says_why_in_one_line(tmp_path, obstacle):
    (tmp_path / obstacle).parent.mkdir(exist_ok=True)
    (tmp_path / obstacle).touch()

    result = Agent(tmp_path / "agent").command("start")

    assert result.returncode == 1
    assert "File exists" in result.stderr and result.stderr.count("\n") == 1


def test_the_shims_own_log_is_bounded(own_agent):
    shim, log = own_agent.shim(), own_agent.folder / "shim.log"
    with log.open("a") as file:
        file.write("old news\n" * 300_000)

    shim.terminate()
    until(lambda: not is_alive(shim))

    assert log.stat().st_size < 1 << 20
    assert log.read_text().endswith("Exiting.\n")


def exercise(agent: Agent) -> None:
    """A killed runner, a stop, and a work folder that is hard to delete."""
    awkward = (
        "mkdir -p locked/in $(printf 'd/%.0s' $(seq 1200)); ln -s ../../.. up; touch locked/in/f"
    )
    stopped = agent.start_ready(f"{awkward}; chmod 0 locked/in locked .; echo ready; sleep 600")
    orphaned = agent.start_ready("echo $PPID; (setsid sleep 600 & echo $!); echo ready; sleep 600")
    runner, orphan = agent.printed_processes(orphaned)

    kill(runner)
    agent.stop(stopped)

    assert agent.exited(orphaned)["cause"] == "interrupted" and not is_alive(orphan)
    assert agent.exited(stopped)["cause"] == "stopped"
    agent.forget(stopped, orphaned)
    until(lambda: not os.listdir(agent.folder / "trash"))
    assert os.listdir(agent.folder / "attempts") == []
    assert (agent.folder / "host_id").exists()


def test_the_agent_works_on_python_3_9(make_agent):
    agent = make_agent(python=tool("python3.9"))
    agent.up()
    exercise(agent)


def test_the_agent_works_for_an_ordinary_user():
    python, options = sys.executable, {}
    with tempfile.TemporaryDirectory() as home:
        if os.getuid() == 0:
            options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": "/"}
            python = working_python("python3", "/usr/bin:/usr/local/bin", **options)
            os.chown(home, NOBODY, NOBODY)
        agent = Agent(Path(home) / "agent", python, **options)
        agent.up()
        try:
            assert agent.shim().uids().real != 0
            exercise(agent)
        finally:
            agent.down()
