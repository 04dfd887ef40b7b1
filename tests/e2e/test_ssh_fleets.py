"""SSH fleets, on real sshd hosts."""

import contextlib
import json

import pytest

from skerry.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from skerry.runs.v1 import runs_pb2 as api
from tests.support.fleets import SshFleet, shim_of
from tests.support.jobs import assert_cost_is_right, gate
from tests.support.sshd import Sshd, make_key
from tests.support.system import System, files_under, last_attempt, task
from tests.support.tools import tool
from tests.support.uploads import Archive
from tests.support.waiting import until

pytestmark = pytest.mark.journeys


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with System(tmp_path_factory.mktemp("home")) as system:
        yield system
        assert system.logged_errors() == []


def on(instance, *commands, **fields):
    return task(*commands, instances=[{"name": instance.name}], **fields)


def test_jobs_run_on_a_plain_host_behind_a_jump_host_and_as_an_ordinary_user_on_python_39(system):
    with (
        Sshd() as plain,
        Sshd() as jump,
        Sshd() as inner,
        Sshd(ordinary_user=True, python=tool("python3.9")) as old,
    ):
        behind = {**inner.fleet_entry(), "proxy_jump": jump.fleet_entry()}
        with SshFleet(system, plain, behind, old, env={"FROM_FLEET": "f", "OWN": "lost"}) as fleet:
            assert fleet.statuses() == ["IDLE"] * 3
            files = [Archive(system, b"sent ").send()]
            for host, instance in zip((plain, inner, old), fleet.instances(), strict=True):
                spec = on(
                    instance,
                    "cat file",
                    'echo "$USER $FROM_FLEET $OWN $PWD"',
                    env={"OWN": "o"},
                    files=files,
                )

                run = system.run(spec)

                assert (
                    system.log(run).decode().startswith(f"sent {host.user} f o {host.agent_dir}/")
                )
                assert_cost_is_right(system, run)
            assert jump.connections() == 1
            assert "3.9" in shim_of(old).exe()


def test_the_local_fleet_is_used_only_by_name_while_there_is_another(system):
    with Sshd() as host, SshFleet(system, host) as fleet:
        assert last_attempt(system.run(task("true"))).fleet == fleet.name
        assert last_attempt(system.run(task("true", fleets=["local"]))).fleet == "local"

    assert last_attempt(system.run(task("true"))).fleet == "local"


def test_applying_again_adds_and_drains_hosts_and_deleting_removes_the_agent(system, tmp_path):
    with Sshd() as first, Sshd() as second, SshFleet(system, first) as fleet:
        before = system.client.get_fleet(fleet.name)
        fleet.apply()
        assert (system.client.get_fleet(fleet.name), first.logins()) == (before, 1)
        run = system.start(task(gate(tmp_path / "go"), "seq 300000"))

        fleet.entries = [second]
        fleet.apply()

        assert fleet.statuses() == ["DRAINING", "IDLE"]
        assert last_attempt(system.run(task("true"))).instance == f"{fleet.name}-1"
        (tmp_path / "go").touch()
        until(lambda: fleet.statuses() == ["IDLE"])
        assert system.log(system.finish(run)).endswith(b"\n300000\n")

        deleted = system.skerry("fleet", "delete", fleet.name, "-y")

        assert b"deleted" in deleted.stderr
        with pytest.raises(NotFoundError):
            system.client.get_fleet(fleet.name)
        for host in (first, second):
            assert not host.agent_dir.exists()
            until(lambda host=host: not host.agent_processes() and not host.connections())


def test_each_fault_has_its_own_reason_and_the_other_hosts_work(system, tmp_path):
    with contextlib.ExitStack() as stack:
        good, locked, closed, bare, unforwarding = (
            stack.enter_context(Sshd(**options))
            for options in (
                {},
                {},
                {},
                {"python": None},
                {"settings": {"DisableForwarding": "yes"}},
            )
        )
        closed.cut()
        wrong_key = {**locked.fleet_entry(), "identity_file": str(make_key(tmp_path / "other"))}
        fleet = SshFleet(system, good, wrong_key, closed, bare, unforwarding)
        stack.push(fleet)

        applied = fleet.apply(check=False)

        assert (applied.returncode, fleet.statuses()) == (1, ["IDLE", *["UNREACHABLE"] * 4])
        reasons = [instance.message for instance in fleet.instances()[1:]]
        for reason, word in zip(reasons, ("key", "refused", "Python", "orwarding"), strict=True):
            assert word in reason
            assert reason in applied.stderr.decode()
        assert system.run(task("true")).status == api.RUN_STATUS_DONE

        closed.restore()
        fleet.entries = [good, locked, closed]
        fleet.apply()
        until(lambda: fleet.statuses() == ["IDLE"] * 3)


def test_a_changed_host_key_is_refused_until_the_host_is_deleted_and_enrolled_again(system):
    with Sshd() as host, SshFleet(system, host) as fleet:
        host.change_host_key()

        reason = until(lambda: "host key" in (message := fleet.instance().message) and message)
        assert f"fleet delete {fleet.name} --instance {fleet.name}-0 --force" in reason
        system.skerry(
            "fleet", "delete", fleet.name, "--instance", fleet.instance().name, "--force", "-y"
        )
        fleet.apply()

        assert last_attempt(system.run(task("true"))).fleet == fleet.name


def test_a_host_with_no_docker_says_so(system):
    with Sshd(env={"DOCKER_HOST": "unix:///dev/null"}) as host, SshFleet(system, host) as fleet:
        with pytest.raises(FailedPreconditionError, match="no Docker engine, which `image` needs"):
            system.client.apply_run(task("true", image="busybox"))

        fleet.keys["runtime"] = "docker"

        assert fleet.apply(check=False).returncode == 1
        assert fleet.statuses() == ["UNHEALTHY"]
        assert "runtime: process" in fleet.instance().message


def test_a_host_cannot_be_enrolled_twice_under_any_name(system):
    with Sshd() as host, SshFleet(system, host) as fleet:
        again = SshFleet(system, host).apply(check=False)
        assert (again.returncode, fleet.name.encode() in again.stderr) == (1, True)

        alias = SshFleet(system, {**host.fleet_entry(), "hostname": "localhost"})
        assert alias.apply(check=False).returncode == 1
        assert fleet.name in alias.instance().message
        system.skerry("fleet", "delete", alias.name, "-y")

        assert last_attempt(system.run(task("true"))).fleet == fleet.name


def test_keys_and_env_values_are_in_no_reply_and_no_file_of_the_servers(system):
    with Sshd() as host, SshFleet(system, host, env={"TOKEN": "marked-fleet-value"}) as fleet:
        markers = [b"marked-fleet-value", host.key_file.read_bytes().splitlines()[3]]

        shown = fleet.apply("--json")
        places = [
            shown.stdout,
            shown.stderr,
            system.skerry("fleet", "get", fleet.name, "--json").stdout,
        ]
        places += [
            content
            for folder in (system.home, host.agent_dir)
            for _, content in files_under(folder)
        ]

        assert json.loads(shown.stdout)["spec"]["env"] == {"TOKEN": ""}
        assert not any(marker in place for marker in markers for place in places)


def test_a_key_is_read_by_the_client_and_never_by_the_server(system, tmp_path):
    key = make_key(tmp_path / "key")
    text = "type: fleet\nssh_config:\n  user: me\n  hosts: [localhost]\n  identity_file: {}\n"

    with pytest.raises(InvalidArgumentError, match="server cannot see"):
        system.client.apply_fleet(text.format(key))
    for path, words in ((f"{key}.pub", b"not a private key"), (f"{key}.absent", b"no such file")):
        done = system.skerry(
            "apply", "-f", "-", "-y", stdin=text.format(path).encode(), check=False
        )
        assert (done.returncode, words in done.stderr, b":5:" in done.stderr) == (2, True, True)


def test_a_run_whose_fleet_is_deleted_does_not_fall_to_the_servers_own_machine(system):
    with Sshd() as host, SshFleet(system, host, blocks=1) as fleet:
        holder, stranded = system.start(task("sleep 1000")), system.client.apply_run(task("true"))
        until(lambda: "Waiting for room" in system.client.get_run(stranded.id).message)

        system.skerry("fleet", "delete", fleet.name, "-y")
        system.client.stop_run(holder.id)
        until(lambda: [one.name for one in system.client.list_fleets()] == ["local"])

        assert last_attempt(system.run(task("true"))).fleet == "local"
        assert "No fleet is left" in system.client.get_run(stranded.id).message
        fleet.apply()
        assert last_attempt(system.finish(stranded)).fleet == fleet.name
