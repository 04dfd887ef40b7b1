"""One server, in a home whose path has spaces and is too long for a socket's address."""

import contextlib
import http.client
import json

import psutil
import pytest

from tests.embedded.homes import PARTS, is_gone, kill, server_in, until
from tests.support.postgres import running_postgres

RUNS = "/skerry.runs.v1.RunService"
APPLY = f"{RUNS}/ApplyRun"
SET_SECRET = "/skerry.runs.v1.SecretService/SetSecret"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    home = tmp_path_factory.mktemp("deep") / ("a long name, café " * 8) / "my home"
    with server_in(home) as server:
        server.configure("local_fleet: {price: 1.20}\n")
        server.up(SKERRY_PROJECT="not-for-the-services")
        yield server


def post(server, path: str, body: str) -> tuple[int, dict]:
    credentials = json.loads((server.home / "client.json").read_text())
    connection = http.client.HTTPConnection(credentials["address"])
    try:
        connection.request("POST", path, body, {"authorization": f"Bearer {credentials['token']}"})
        reply = connection.getresponse()
        return reply.status, json.load(reply)
    finally:
        connection.close()


def test_every_part_is_healthy_when_up_returns(running):
    status = running.status()
    assert status["home"] == str(running.home)
    assert [part["name"] for part in status["processes"]] == PARTS
    assert all(part["healthy"] for part in status["processes"])
    assert status["api"] in running.succeed("status")


def test_the_services_get_the_config_and_none_of_the_callers_settings(running):
    _, fleet = post(running, "/skerry.fleets.v1.FleetService/GetFleet", '{"name": "local"}')
    assert fleet["instances"][0]["price_usd"] == "1.20"
    assert "SKERRY_PROJECT" not in psutil.Process(running.parts()["runs"]["pid"]).environ()


def test_only_the_three_ports_are_open_and_the_secrets_are_private(running):
    connections = []
    for process in running.processes():
        with contextlib.suppress(psutil.NoSuchProcess):  # PostgreSQL's workers come and go.
            connections += process.net_connections()
    listening = {
        f"{one.laddr.ip}:{one.laddr.port}"
        for one in connections
        if one.status == psutil.CONN_LISTEN
    }
    assert listening == {running.status()[name] for name in ("api", "services", "ssh")}
    for name in ("client.json", "keys/encryption-key", "keys/service-token", "run", "logs"):
        assert (running.home / name).stat().st_mode & 0o077 == 0


def test_a_second_up_is_refused(running):
    assert f"already up at {running.status()['api']}" in running.refuse_up()


@pytest.mark.parametrize(
    ("path", "body", "status", "complaint"),
    [
        (f"{RUNS}/ListRuns", '{"active": true}', 400, "ListRunsRequest has no field `active`"),
        (f"{RUNS}/ApplyRun", '{"spec": {"resources": {"ram": 1}}}', 400, "no field `ram`"),
        (f"{RUNS}/ApplyRun", '{"spec": {"env": {"{\\"": ""}}, "x": 1}', 400, "Request has no"),
        (f"{RUNS}/ListRuns", '{"project": ', 400, "Unexpected end"),
        (f"{RUNS}/GetRun", '{"name": "{\\"absent\\": 1}"}', 404, "absent"),
        (f"{RUNS}/Absent", "{}", 404, "no such method"),
        ("/skerry.gateway.v1.IdentityService/IssueAdminToken", "{}", 404, "no such method"),
    ],
)
def test_the_front_door_explains_a_bad_json_call(running, path, body, status, complaint):
    answer, error = post(running, path, body)
    assert answer == status
    assert complaint in error["message"]


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (APPLY, '{"spec": {"env": "A=MARKER"}}', "spec.env: invalid value for type skerry."),
        (
            APPLY,
            '{"spec": {"nodes": "x\\n for type MARKER"}}',
            "nodes: invalid value for type TYPE_",
        ),
        (APPLY, '{"spec": {"max_duration": "MARKER"}}', "such as `90s`"),
        (APPLY, '{"spec": {"A=MARKER": 1}}', "no field `A`"),
        (SET_SECRET, '{"name": "A", "value": "MARKER" x}', "Expected , or }"),
        (SET_SECRET, '{"name": "A", "value": MARKER}', "Unexpected token"),
        (SET_SECRET, b'{"name": "A", "value": "\xffMARKER"}', "non UTF-8"),
    ],
)
def test_a_refusal_of_json_repeats_no_value(running, path, body, cause):
    status, error = post(running, path, body)
    assert (status, error["code"]) == (400, 3)
    assert cause in error["message"]
    assert "MARKER" not in str(error)


def test_json_fields_may_be_in_either_case(running):
    reply = post(running, f"{RUNS}/ListRuns", '{"activeOnly": true, "page_size": 1}')
    assert reply == (200, {"runs": [], "next_page_token": ""})


@pytest.mark.parametrize("name", PARTS)
def test_a_killed_part_comes_back(running, name):
    before = running.healthy_parts()[name]
    kill(before["pid"])

    assert running.parts()[name]["pid"] != before["pid"]
    assert running.healthy_parts()[name]["restarts"] == before["restarts"] + 1
    assert until(lambda: post(running, f"{RUNS}/ListRuns", "{}")[0] == 200)


def test_a_frozen_part_is_not_healthy(running):
    metering = psutil.Process(running.healthy_parts()["metering"]["pid"])
    metering.suspend()
    try:
        assert not running.parts()["metering"]["healthy"]
    finally:
        metering.resume()


def test_a_second_home_runs_beside_it_on_an_operators_database(running, tmp_path):
    port = running.status()["api"].rpartition(":")[2]
    with running_postgres(tmp_path / "db") as database, server_in(tmp_path / "home") as other:
        assert "already in use" in other.fail("up", "--detach", "--port", port)
        other.configure("local_fleet: off\n")
        other.up(SKERRY_DATABASE_URL=database.url())
        parts = other.parts()
        assert sorted(set(PARTS) - set(parts)) == ["postgres", "shim"]
        assert other.token() != running.token()

        other.succeed("down")
        assert all(is_gone(part["pid"]) for part in parts.values())
        (other.home / "keys" / "encryption-key").unlink()
        assert "Restore that file" in other.refuse_up(SKERRY_DATABASE_URL=database.url())
    assert all(part["healthy"] for part in running.parts().values())
