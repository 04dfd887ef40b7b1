"""`skerry attach`, and dev environments."""

import signal
import socket
import stat
from datetime import timedelta

import psutil
import pytest

from skerry.runs.v1.runs_pb2 import ATTEMPT_REASON_INACTIVE, RUN_STATUS_RUNNING
from skerry.runs.v1.spec_pb2 import IDE_VSCODE, RUN_TYPE_DEV_ENVIRONMENT, Ide, RunSpec
from skerry_cli.door.links import editor_line
from tests.support.door import (
    Person,
    dial,
    echo_server,
    exchange,
    read_until,
    running,
    served_port,
)
from tests.support.jobs import gate, is_alive, whole_host
from tests.support.ports import free_port
from tests.support.system import SKERRY, last_attempt, task, unique_name
from tests.support.waiting import PATIENCE, until


@pytest.fixture
def me(system, tmp_path):
    return Person(system, tmp_path)


def dev_environment(**fields):
    return RunSpec(type=RUN_TYPE_DEV_ENVIRONMENT, name=unique_name("dev"), **fields)


def local_ports(directions):
    lines = [line for line in directions.splitlines() if line.startswith("Forwarding")]
    return [int(line.split()[1].rpartition(":")[2]) for line in lines]


def test_attach_forwards_ports_and_leaves_no_entry_behind(system, me, tmp_path):
    inner, outer = free_port(), free_port()
    ports = [{"local_port": outer, "container_port": inner}, {"container_port": inner}]
    with running(system, task(echo_server(tmp_path / "port", where=inner), ports=ports)) as run:
        served_port(tmp_path / "port")
        with socket.create_server(("127.0.0.1", outer)):
            refused = me.skerry("attach", run.name)
        assert refused.returncode == 1
        assert f"Local port {outer} is already in use".encode() in refused.stderr

        with me.attached(run) as attach:
            named, free = local_ports(attach.directions)
            assert named == outer
            assert [exchange(dial(port), b"hi") for port in (named, free)] == [b"job:hi"] * 2

        assert attach.returncode == 130
        assert list(me.skerry_home.glob("ssh/config.d/*")) == []
        assert system.client.get_run(run.id).status == RUN_STATUS_RUNNING


def test_the_users_own_config_is_kept_and_breaks_nothing(system, me):
    own = "User nobody\nHost *\n  ProxyCommand false\n  Port 1\n  PubkeyAuthentication no\n"
    (dotfile := me.home / "dotfile").write_text(own)
    dotfile.chmod(0o640)
    me.config.parent.mkdir()
    me.config.symlink_to(dotfile)
    with running(system, task("sleep 600")) as run:
        for is_first in (True, False):
            with me.attached(run) as attach:
                said = read_until(attach.stderr, b"Ctrl-C")
                assert (b"Added this line" in said, b"Registered" in said) == (is_first, is_first)
                assert me.run(*me.ssh(run.name, "echo in")).stdout == b"in\n"

    include, rest = dotfile.read_text().split("\n", 1)
    assert (include.startswith("Include "), rest) == (True, own)
    assert (me.config.is_symlink(), stat.S_IMODE(dotfile.stat().st_mode)) == (True, 0o640)


def test_a_killed_attach_takes_its_ssh_along_and_the_next_clears_its_entry(system, me):
    with running(system, task("sleep 600")) as run:
        with me.attached(run) as killed:
            (ssh,) = psutil.Process(killed.pid).children()
            killed.kill()
        until(lambda: not is_alive(ssh.pid), "its ssh to end")
        with me.attached(run) as attach:
            assert len(list(me.skerry_home.glob("ssh/config.d/*"))) == 1
            attach.send_signal(signal.SIGTERM)
            attach.wait(PATIENCE)

    assert list(me.skerry_home.glob("ssh/config.d/*")) == []


def test_ssh_waits_for_a_run_that_is_queued(system, me, tmp_path):
    system.start(task(gate(tmp_path / "go"), resources=whole_host(system)))
    run = system.client.apply_run(task("sleep 600", resources=whole_host(system)))
    try:
        with me.start(SKERRY, "ssh", run.name, "--", "echo in") as ssh:
            read_until(ssh.stderr, f"Waiting for {run.name}: queued".encode())
            (tmp_path / "go").touch()

            assert (ssh.stdout.read(), ssh.wait(PATIENCE)) == (b"in\n", 0)
    finally:
        (tmp_path / "go").touch()
        system.finish(system.client.stop_run(run.id, abort=True))


def test_a_dev_environment_runs_init_prints_its_link_and_stays_until_stopped(system, me):
    spec = dev_environment(ide=IDE_VSCODE, init=["echo prepared > note"])
    with running(system, spec) as run, me.attached(run) as attach:
        folder = last_attempt(run).working_dir
        assert f"vscode://vscode-remote/ssh-remote+{run.name}{folder}\n" in attach.directions
        until(lambda: me.run(*me.ssh(run.name, "cat note")).stdout == b"prepared\n", "init")
        system.client.stop_run(run.id)

        assert attach.wait(PATIENCE) == 0
        assert f"{run.name}: stopped".encode() in attach.stderr.read()
        assert list(me.skerry_home.glob("ssh/config.d/*")) == []


@pytest.mark.parametrize(
    ("ide", "link"),
    [
        ("IDE_CURSOR", "cursor://vscode-remote/ssh-remote+dev/my%20work"),
        ("IDE_WINDSURF", "windsurf://vscode-remote/ssh-remote+dev/my%20work"),
        ("IDE_ZED", "zed://ssh/dev/my%20work"),
    ],
)
def test_each_editor_has_its_link(ide, link):
    assert editor_line(Ide.Value(ide), "dev", "/my work").endswith(f" {link}")


def test_a_dev_environment_stops_only_once_nobody_is_connected(system, me):
    def visit(other, seconds):
        brief = {"inactivity_duration": timedelta(seconds=seconds)}
        used = dev_environment(**brief)
        login = me.ssh("-l", used.name, other.name, "echo in; cat")
        with running(system, used) as run, me.start(*login) as ssh:
            if ssh.stdout.readline().strip() != b"in":
                return False  # On a busy machine the visitor may come too late.
            unused = system.run(dev_environment(**brief))
            assert last_attempt(unused).reason == ATTEMPT_REASON_INACTIVE
            assert system.client.get_run(run.id).status == RUN_STATUS_RUNNING
            ssh.stdin.close()

            assert last_attempt(system.finish(run)).reason == ATTEMPT_REASON_INACTIVE
            return True

    with running(system, task("sleep 600")) as other, me.attached(other):
        assert any(visit(other, seconds) for seconds in (3, 10, 30))


def test_apply_forwards_the_ports_of_a_task_that_it_follows(me, tmp_path):
    inner, outer = free_port(), free_port()
    (file := tmp_path / "task.yml").write_text(
        f"type: task\nports: ['{outer}:{inner}']\n"
        f"commands: ['bash {tmp_path}/serve &', '{gate(tmp_path / 'go')}']\n"
    )
    (tmp_path / "serve").write_text(echo_server(tmp_path / "port", where=inner))
    try:
        with me.start(SKERRY, "apply", "-y", "-f", file) as apply:
            read_until(apply.stderr, f"Forwarding 127.0.0.1:{outer}".encode())
            served_port(tmp_path / "port")
            assert exchange(dial(outer), b"hi") == b"job:hi"
            (tmp_path / "go").touch()

            assert apply.wait(PATIENCE) == 0
    finally:
        (tmp_path / "go").touch()
