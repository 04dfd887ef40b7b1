"""Who gets through the SSH front door, to jobs on an SSH host and in containers."""

import random
import stat

import pytest

from skerry.common.v1.access_pb2 import ROLE_MEMBER, ROLE_VIEWER
from tests.support.door import (
    Person,
    dial,
    echo_server,
    exchange,
    read_until,
    running,
    served_port,
)
from tests.support.fleets import SshFleet
from tests.support.ports import free_port
from tests.support.sshd import Sshd, make_key
from tests.support.system import SKERRY, System, task, unique_name
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.journeys

BINARY = random.Random(0).randbytes(3_000_000)
DENIED = b"Permission denied (publickey)."


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with System(tmp_path_factory.mktemp("home")) as system:
        yield system
        assert system.logged_errors() == []


@pytest.fixture(scope="module")
def host():
    with Sshd() as host:
        yield host


@pytest.fixture(scope="module")
def job(system, host):
    port = free_port()
    with SshFleet(system, host) as fleet:
        server = echo_server(host.home / "port", where=port)
        spec = task(server, fleets=[fleet.name], ports=[{"container_port": port}])
        with running(system, spec) as run:
            served_port(host.home / "port")
            yield run


def enrol(system, folder, role, project="main"):
    name = unique_name("user")
    system.client.create_user(name)
    system.client.set_member(name, role, project)
    person = Person(system, folder, system.client.create_token(name).token)
    person.name = name
    return person


def knock(system, person, login, key):
    """Stock ssh with a key of the person's own making."""
    access = system.client.get_ssh_access()
    host, _, port = access.address.rpartition(":")
    (known := key.with_name("known_hosts")).write_text(f"[{host}]:{port} {access.host_key}\n")
    options = [f"-oUserKnownHostsFile={known}", "-oIdentitiesOnly=yes", "-oBatchMode=yes"]
    return person.run("ssh", "-F/dev/null", *options, "-i", key, "-p", port, f"{login}@{host}", ":")


def test_a_member_works_in_a_job_on_an_ssh_host(system, job, tmp_path):
    member = enrol(system, tmp_path, ROLE_MEMBER)
    done = member.skerry("ssh", job.name, "--", "cat; exit 3", stdin=BINARY)
    assert (done.returncode, done.stdout == BINARY) == (3, True)
    done = member.skerry("ssh", job.name, "--", "exit 4", stdin=BINARY)
    assert done.returncode == 4

    with member.attached(job) as attach:
        port = int(attach.directions.split()[1].rpartition(":")[2])
        assert exchange(dial(port), BINARY) == b"job:" + BINARY
        assert_scp_works(member, job, tmp_path)


def assert_scp_works(person, run, folder):
    (folder / "sent").write_bytes(BINARY)
    for ends in ((folder / "sent", f"{run.name}:copy"), (f"{run.name}:copy", folder / "back")):
        done = person.run("scp", "-F", person.config, *ends)
        assert done.returncode == 0, done.stderr
    assert (folder / "back").read_bytes() == BINARY


def test_only_members_get_in_and_others_learn_nothing(system, job, tmp_path):
    elsewhere = system.client.create_project(unique_name("project")).name
    people = {
        "member": enrol(system, tmp_path, ROLE_MEMBER),
        "viewer": enrol(system, tmp_path, ROLE_VIEWER),
        "outsider": enrol(system, tmp_path, ROLE_MEMBER, elsewhere),
    }
    keys = {name: make_key(tmp_path / name) for name in [*people, "unknown"]}
    for name, person in people.items():
        system.client.add_ssh_key(keys[name].with_suffix(".pub").read_text(), person.name)
    anyone = people["member"]

    assert knock(system, anyone, job.name, keys["member"]).returncode == 0
    for name in ("viewer", "outsider", "unknown"):
        for login in (job.name, "no-such-run"):
            done = knock(system, anyone, login, keys[name])
            assert (done.returncode, done.stderr.split(b": ")[1].strip()) == (255, DENIED)
    done = knock(system, anyone, f"{job.name}.{elsewhere}", keys["outsider"])
    assert b"is not running" in done.stderr
    for name in ("viewer", "outsider"):
        done = people[name].skerry("ssh", job.name, "--", "true")
        assert (done.returncode, b"role in project" in done.stderr) == (1, True)


def test_the_local_fleet_is_for_admins_and_each_user_of_a_home_has_a_key(system, tmp_path):
    member, admin = enrol(system, tmp_path, ROLE_MEMBER), Person(system, tmp_path)
    with running(system, task("sleep 600", fleets=["local"])) as run:
        assert admin.skerry("ssh", run.name, "--", "echo in").stdout == b"in\n"
        for command in (["ssh", run.name, "--", "echo in"], ["attach", run.name]):
            done = member.skerry(*command)
            assert (done.returncode != 0, done.stdout) == (True, b"")
            assert b"only the installation's admins" in done.stderr

    keys = [path for path in admin.skerry_home.glob("ssh/keys/*") if path.suffix != ".pub"]
    assert [stat.S_IMODE(key.stat().st_mode) for key in keys] == [0o600, 0o600]


@pytest.mark.parametrize("lost", ["role", "key", "user"])
def test_losing_the_right_ends_open_connections(system, job, tmp_path, lost):
    member = enrol(system, tmp_path, ROLE_MEMBER)
    with member.attached(job) as attach, member.start(*member.ssh(job.name, "echo in; cat")) as ssh:
        read_until(ssh.stdout, b"in")
        (key,) = system.client.list_ssh_keys(member.name)
        if lost == "role":
            system.client.set_member(member.name, ROLE_VIEWER)
        elif lost == "key":
            system.client.delete_ssh_key(key.fingerprint)
        else:
            system.client.delete_user(member.name)

        assert (ssh.wait(PATIENCE), attach.wait(PATIENCE)) == (255, 1)
        assert b"was withdrawn" in ssh.stderr.read()
    if lost == "key":
        assert member.skerry("ssh", job.name, "--", "true").returncode == 0
        assert key.fingerprint not in [k.fingerprint for k in system.client.list_ssh_keys(key.user)]


def test_a_server_with_another_host_key_is_not_trusted(system, host, job, tmp_path):
    elsewhere = {"SKERRY_SSH_ADDRESS": f"127.0.0.1:{host.port}"}
    done = Person(system, tmp_path).skerry("ssh", job.name, "--", "true", **elsewhere)

    assert (done.returncode, b"Host key verification failed" in done.stderr) == (255, True)


def test_attach_outlasts_a_cut_host_and_a_restarted_gateway(system, host, job, tmp_path):
    admin = Person(system, tmp_path)
    with admin.attached(job) as attach:
        port = int(attach.directions.split()[1].rpartition(":")[2])
        with admin.start(*admin.ssh(job.name, "echo in; cat")) as ssh:
            read_until(ssh.stdout, b"in")
            host.drop_connections()
            assert ssh.wait(PATIENCE) == 255
            assert b"its host was cut off" in ssh.stderr.read()
        until(lambda: exchange(dial(port), b"hi") == b"job:hi", "the forward to come back")

        system.until_replaced("agent-gateway", system.kill("agent-gateway"))
        until(lambda: exchange(dial(port), b"hi") == b"job:hi", "the forward to come back")


def test_a_member_works_in_a_container_that_has_no_sshd(system, docker, tmp_path):
    member, inner, outer = enrol(system, tmp_path, ROLE_MEMBER), free_port(), free_port()
    with (
        Sshd(env={"DOCKER_HOST": docker.host}) as host,
        SshFleet(system, host, runtime="docker") as fleet,
    ):
        serve = f"echo served > page; httpd -f -p {inner}"
        ports = [{"local_port": outer, "container_port": inner}]
        spec = task(serve, image=docker.image, fleets=[fleet.name], ports=ports)
        with running(system, spec) as run, member.attached(run):
            with member.on_terminal(SKERRY, "ssh", run.name) as (ssh, terminal):
                terminal.write(b"ls /.dockerenv && echo size $(stty size)\n")
                read_until(terminal, b"size 24 80")
                terminal.write(b"exit 9\n")
                assert ssh.wait(PATIENCE) == 9
            assert_scp_works(member, run, tmp_path)
            get = b"GET /page HTTP/1.0\r\n\r\n"
            until(lambda: exchange(dial(outer), get).endswith(b"served\n"), "the job's server")
