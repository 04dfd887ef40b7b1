"""An SSH key, and the sessions made with it, end with the token that registered it."""

import contextlib
from datetime import timedelta

import pytest

from skerry.errors import AuthenticationError
from tests.access.team import make_key
from tests.support.door import Person, read_until, running
from tests.support.system import SKERRY, task
from tests.support.waiting import PATIENCE, until


@pytest.fixture(scope="module")
def job(team):
    with running(team.system, task("sleep 600", fleets=["local"])) as run:
        yield run


def session(person, job):
    return person.start(SKERRY, "ssh", job.name, "--", "echo in; cat")


def test_revoking_a_token_ends_its_sessions_and_not_those_of_the_users_other(team, job, tmp_path):
    first, second = team.admin.create_token(), team.admin.create_token()
    # They share a home, and the one that is revoked comes to it second.
    staying, leaving = (Person(team.system, tmp_path, one.token) for one in (first, second))
    with session(staying, job) as kept:
        read_until(kept.stdout, b"in")
        with session(leaving, job) as ended:
            read_until(ended.stdout, b"in")
            team.admin.revoke_token(second.record.id)

            assert ended.wait(PATIENCE) == 255
            assert b"was withdrawn" in ended.stderr.read()
        kept.stdin.write(b"still here\n")
        read_until(kept.stdout, b"still here")


def test_expiry_ends_a_silent_session_and_its_key_opens_nothing_more(team, job, tmp_path):
    private, public = make_key(tmp_path)
    access = team.admin.get_ssh_access()
    host, _, port = access.address.rpartition(":")
    (known := tmp_path / "known_hosts").write_text(f"[{host}]:{port} {access.host_key}\n")
    options = [f"-oUserKnownHostsFile={known}", "-oIdentitiesOnly=yes", "-oBatchMode=yes"]
    ssh = ["ssh", "-F/dev/null", *options, "-i", private, "-p", port, f"{job.name}@{host}"]
    person = Person(team.system, tmp_path)

    def outlived():
        """On a busy machine the token may expire before the session has begun."""
        token = team.admin.create_token(lifetime=timedelta(seconds=3)).token
        with contextlib.suppress(AuthenticationError):
            team.client(token).add_ssh_key(public.read_text())
        with person.start(*ssh, "echo in; cat") as process:
            assert process.wait(PATIENCE) == 255
            return process.stdout.read() == b"in\n" and process.stderr.read()

    assert b"has expired" in until(outlived, "a session that outlives its token")
    assert b"Permission denied (publickey)" in person.run(*ssh, "true").stderr
    assert public.read_text().split()[1] not in str(list(team.admin.list_ssh_keys()))

    key = team.admin.add_ssh_key(public.read_text())
    assert person.run(*ssh, "true").returncode == 0
    team.admin.delete_ssh_key(key.fingerprint)
    events = [one for one in team.admin.list_all_audit_events() if one.subject == key.fingerprint]
    assert [one.action for one in events[:2]] == ["ssh-key.delete", "ssh-key.add"]


def test_a_key_that_an_admin_registers_for_another_outlasts_the_admins_token(team, tmp_path):
    name, user = team.user()
    issued = team.admin.create_token()
    key = team.client(issued.token).add_ssh_key(make_key(tmp_path)[1].read_text(), name)

    team.admin.revoke_token(issued.record.id)

    assert (list(user.list_ssh_keys()), key.token_id) == ([key], "")


def test_a_key_that_is_added_again_lasts_as_long_as_the_newer_token(team, tmp_path):
    name, user = team.user()
    old, new = (team.admin.create_token(name) for _ in range(2))
    line = make_key(tmp_path)[1].read_text()
    first, key = (team.client(issued.token).add_ssh_key(line) for issued in (old, new))
    assert (first.token_id, key.token_id) == (old.id, new.id)
    assert new.id in team.system.skerry("ssh-key", "list", "--user", name).stdout.decode()

    team.admin.revoke_token(old.record.id)
    assert list(user.list_ssh_keys()) == [key]
    team.admin.revoke_token(new.record.id)
    assert list(user.list_ssh_keys()) == []
