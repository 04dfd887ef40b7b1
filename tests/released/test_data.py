"""What each release stored still opens, whole: in place, and from its backup."""

import contextlib
import json
import os
import shutil
import zipfile
from dataclasses import dataclass

import httpx
import pytest

from skerry import Client
from skerry.runs.v1 import runs_pb2 as api
from skerry_embedded import packages, postgres
from skerry_embedded.backup import dumps
from tests.released import hosts
from tests.released.answers import ask, differences, front_door
from tests.released.releases import releases
from tests.released.story import rented_key
from tests.support.system import System, last_attempt
from tests.support.waiting import PATIENCE, until

IS_ROOT = os.geteuid() == 0
needs_hosts = pytest.mark.skipif(not IS_ROOT, reason="the recorded hosts' user is root")


def as_it_was_left(system, release, agents):
    """The home as an upgrade finds it. Each service then migrates its own schema."""
    home, programs = system.home, packages.ensure_installed(packages.POSTGRESQL)
    with zipfile.ZipFile(release.backup) as backup:
        for member in backup.namelist():
            if member.startswith("home/"):
                path = home / member.removeprefix("home/")
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(backup.read(member))
                path.chmod(0o700)
        postgres.create(programs, home / "postgres")
        with dumps.serving(programs, home / "postgres", agents / "postgres.log"):
            dumps.load(programs, home / "postgres", [backup.read("database.pgdump")])
    (agents / "local").rename(home / "local-agent")


def from_its_backup(system, release, _agents):
    system.skerry("restore", "--keep-queued", release.backup)


def changes(system, tokens, answers):
    def changes_in(one):
        now = ask(door, tokens[one["token"]], one["call"], one["request"])
        where = f"{one['call']} {one['request']} "
        return list(differences(one["answer"], now, one["may_grow"], where))

    with front_door(system) as door:
        for one in answers:
            # A run comes without its cost if metering, which has just started, is slow.
            tries = 5 if one["call"].endswith(("GetRun", "ListRuns")) else 1
            while (found := changes_in(one)) and (tries := tries - 1):
                pass
            yield from found


@dataclass
class Opened:
    system: System
    lab: Client
    tokens: dict
    changes: list  # In the API's answers, before any test has changed anything.

    def finished(self, name):
        run = self.lab.wait_run(name, "finished", PATIENCE)
        return last_attempt(run), b"".join(chunk.data for chunk in self.lab.stream_logs(name))


@pytest.fixture(
    scope="module",
    params=[(one, way) for one in releases() for way in (as_it_was_left, from_its_backup)],
    ids=lambda param: f"{param[0].version}-{param[1].__name__}",
)
def opened(request, tmp_path_factory):
    release, lay_out = request.param
    recorded = json.loads(release.answers.read_text())
    agents = hosts.unpack_agents(release.agents, tmp_path_factory.mktemp("agents"))
    system = System(tmp_path_factory.mktemp("home"))
    (system.home / "config.yml").unlink()
    lay_out(system, release, agents)
    with contextlib.ExitStack() as stack:
        stack.enter_context(hosts.reserved_addresses())
        keys = {"own": hosts.public_key("fleet"), "rented": rented_key(system.home)}
        for name, key in keys.items() if IS_ROOT else ():
            hosts.authorize(host := stack.enter_context(hosts.host(name)), key)
            shutil.copytree(agents / name, host.agent_dir)
        stack.enter_context(system)
        tokens = recorded["test_tokens"]
        lab = stack.enter_context(Client(system.address, tokens["ann"], "lab"))
        yield Opened(system, lab, tokens, list(changes(system, tokens, recorded["answers"])))
        assert system.logged_errors() == []


def test_the_api_answers_as_it_did(opened):
    assert opened.changes == []


@needs_hosts
def test_a_job_that_ended_meanwhile_is_collected_from_its_hosts_journal(opened):
    attempt, output = opened.finished("overnight")
    assert (attempt.reason, attempt.exit_code) == (api.ATTEMPT_REASON_ERROR, 3)
    assert output == b"before\nafter\n"


@needs_hosts
def test_a_queued_run_starts_with_its_secret_and_its_upload(opened):
    attempt, output = opened.finished("queued")
    assert (attempt.status, len(attempt.gpus)) == (api.ATTEMPT_STATUS_DONE, 2)
    assert output == b"for tests only\nuploaded\n"


@needs_hosts
def test_a_rented_machine_is_reached_with_its_key_and_takes_new_work(opened):
    attempt, output = opened.finished("desk")
    assert (attempt.reason, output) == (api.ATTEMPT_REASON_INTERRUPTED, b"at work\n")
    assert "The host restarted" in attempt.message

    opened.lab.apply_run("{type: task, name: new, fleets: [pool], commands: [echo new]}")
    assert opened.finished("new")[1] == b"new\n"


def test_a_service_serves_again_and_a_schedule_still_waits(opened):
    url = opened.system.client.get_run("site").url.rstrip("/") + "/notes.txt"
    headers = {"authorization": f"Bearer {opened.tokens['admin']}"}
    with httpx.Client(headers=headers, trust_env=False, timeout=PATIENCE) as http:
        until(lambda: http.get(url).text == "uploaded\n", "the service")
    until(lambda: opened.lab.get_run("leap-day").next_start_time.ToDatetime().day == 29)


def test_the_ledger_balances_and_all_that_is_sealed_opens(opened):
    for client in (opened.system.client, opened.lab):
        audit = client.verify_costs()
        assert (list(audit.differences), audit.closed_span_count > 0) == ([], True)
    assert opened.system.json("key", "rotate", "encryption")["resealed_count"] > 0


@pytest.mark.parametrize(
    ("now", "may_grow", "is_same"),
    [
        ({"runs": [{"id": 1, "new": 0}, {"id": 2}], "new": 0}, False, True),
        ({"runs": [{"id": 3}, {"id": 1}, {"id": 2}]}, True, True),
        ({"runs": [{"id": 3}, {"id": 1}, {"id": 2}]}, False, False),
        ({"runs": [{"id": 2}, {"id": 1}]}, True, False),
        ({"runs": [{"id": 1}, {}]}, False, False),
        ({"runs": []}, True, False),
        ({"refused": 404}, False, False),
    ],
)
def test_the_comparison_allows_only_additions(now, may_grow, is_same):
    assert any(differences({"runs": [{"id": 1}, {"id": 2}]}, now, may_grow)) != is_same
