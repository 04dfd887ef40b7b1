"""Each of `doctor`'s checks passes on a sound server, and tells when its subject is broken."""

import contextlib
import http.server
import json
import shutil
import socket
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import timedelta
from types import SimpleNamespace

import pytest

from skerry import Client
from skerry.common.v1.access_pb2 import ROLE_VIEWER
from skerry_cli.checks import client_side, through_api
from skerry_cli.checks.examination import Check, Verdict, examine, ok, warning
from skerry_cli.checks.server_machine import ServerMachine
from skerry_embedded.keys import ensure_keys
from skerry_embedded.layout import Home
from skerry_embedded.status import PROBE_SECONDS
from tests.cli.shell import Shell
from tests.support.authority import Authority
from tests.support.jobs import whole_host
from tests.support.provider import EXAMPLE
from tests.support.sshd import make_key
from tests.support.system import PRICED, System, task
from tests.support.waiting import PATIENCE, until

SERVICES = ["agent-gateway", "runs", "fleets", "offers", "metering"]
MACHINE = ["config", "keys", "disk", "envoy", "postgres", "ports", "processes"]


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    backend = "backends: [{name: lab, type: catalog, catalog: lab.csv}]"
    system = System(tmp_path_factory.mktemp("home"), PRICED + backend)
    shutil.copy(EXAMPLE / "catalog.csv", system.home / "lab.csv")
    with system:
        until(lambda: system.client.list_offers().total_offers)
        yield system


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def doctor(home, *flags, **settings):
    """The checks by name. Its exit code and its remedies must agree with their verdicts."""
    flags = flags if "--timeout" in flags else (*flags, "--timeout", str(PATIENCE))
    result = Shell(home, home.parent).run("doctor", "--json", *flags, **settings)
    report = json.loads(result.out)
    checks = {one["name"]: SimpleNamespace(**one) for one in report["checks"]}
    assert (result.code, report["ok"]) == ((1, False) if those("failed", checks) else (0, True))
    assert all(checks[name].remedy for name in those("failed", checks) + those("warning", checks))
    return checks


def remote(system, tmp_path, token=None, **settings):
    way = {"SKERRY_ADDRESS": system.address, "SKERRY_TOKEN": token or system.token}
    return doctor(tmp_path / "elsewhere", **way, **settings)


def those(verdict, checks):
    return [name for name, one in checks.items() if one.verdict == verdict]


def said(finding):
    return " ".join([finding.message, *finding.details, finding.remedy])


def test_a_sound_server_passes_every_check(system):
    checks = doctor(system.home)

    del checks["disk"]  # That is up to this machine.
    assert those("skipped", checks) == ["tls"]
    assert len(those("ok", checks)) == len(checks) - 1 == 22


def test_from_another_machine_a_viewer_is_told_of_a_token_that_is_about_to_end(system, tmp_path):
    system.client.create_user("vera")
    system.client.set_member("vera", ROLE_VIEWER)
    made = system.client.create_token("vera", timedelta(days=1))

    checks = remote(system, tmp_path, made.token)
    assert (those("failed", checks), those("warning", checks)) == ([], ["token"])
    assert "cannot apply runs" in checks["role"].message
    assert not checks.keys() & set(MACHINE)

    checks = remote(system, tmp_path, made.token, SKERRY_PROJECT="lab")
    assert those("failed", checks) == ["role"]
    assert "add-member lab vera" in checks["role"].remedy

    system.client.revoke_token(made.record.id)
    checks = remote(system, tmp_path, made.token)
    assert those("failed", checks) == ["token"]
    assert "revoked" in checks["token"].message


def test_a_queued_run_a_spent_budget_and_a_silent_host_are_named(system, tmp_path, closed_port):
    client = system.client
    key = make_key(tmp_path / "key").read_text()
    hosts = {"user": "u", "ssh_key": {"private": key}, "port": closed_port, "hosts": ["127.0.0.1"]}
    system.run(task("sleep 0.05", resources=whole_host(system)))
    with contextlib.ExitStack() as undo:
        client.apply_budget("{type: budget, name: tight, limit: 0.001, action: block}")
        undo.callback(client.delete_budget, "tight")
        run = client.apply_run(task("true", fleets=["local"]))
        undo.callback(client.stop_run, run.id)
        client.apply_fleet(json.dumps({"type": "fleet", "name": "silent", "ssh_config": hosts}))
        undo.callback(client.delete_fleet, "silent", force=True)
        until(lambda: "tight" in client.get_run(run.id).message)
        until(lambda: through_api.instances(client).verdict is Verdict.FAILED)

        checks = remote(system, tmp_path)
        shown = system.skerry("doctor", "--timeout", str(PATIENCE), check=False)

    assert those("failed", checks) == ["instances", "budgets"]
    assert "in fleet silent is unreachable" in said(checks["instances"])
    assert "tight" in said(checks["budgets"])
    assert checks["queue"].verdict == "warning"
    assert run.name in said(checks["queue"]) and "tight" in said(checks["queue"])
    assert shown.returncode == 1
    assert b"FAILED" in shown.stdout and checks["budgets"].remedy.encode() in shown.stdout


def test_services_that_hang_are_named_and_hold_nothing_up(system):
    pids = {name: one["pid"] for name, one in system.processes().items()}
    with contextlib.ExitStack() as frozen:
        for name in SERVICES:
            frozen.enter_context(system.frozen(name, pids[name]))
        # In this process, so that a short limit falls only on what cannot answer.
        with Client(system.address, system.token) as client:
            found = examine([Check("tls", lambda: ok("")), *through_api.checks(client)], 0.5)
        processes = machine(system.home, seconds=1).processes()

    assert those("failed", found) == SERVICES
    assert "`runs`, which failed" in found["queue"].message
    assert processes.verdict is Verdict.FAILED
    assert all(f"{name} (pid {pids[name]})" in said(processes) for name in SERVICES)


def test_a_longer_timeout_waits_for_a_slow_process(system):
    with ThreadPoolExecutor(1) as pool, system.frozen("offers"):
        finding = pool.submit(machine(system.home).processes)
        wait([finding], PROBE_SECONDS + 1)

    assert finding.result().verdict is Verdict.OK


def test_a_port_that_the_server_has_lost(system, tmp_path):
    shutil.copytree(system.home / "run", tmp_path / "run", ignore=shutil.ignore_patterns("*.sock"))
    plan = json.loads((tmp_path / "run/plan.json").read_text())
    (tmp_path / "run/plan.json").write_text(json.dumps(plan | {"ssh_port": 0}))

    found = machine(tmp_path).ports()

    assert (found.verdict, found.details) == (Verdict.FAILED, ["Nothing listens on 0."])


def test_a_catalog_that_is_gone_or_old(system, monkeypatch):
    monkeypatch.setattr(through_api, "STALE_AFTER", timedelta(0))
    found = through_api.catalogs(system.client)
    assert found.verdict is Verdict.WARNING and "lab: its prices are" in said(found)

    system.down()
    shutil.rmtree(system.home / "catalogs")
    kept = (system.home / "lab.csv").rename(system.home / "kept.csv")
    down = doctor(system.home)
    system.up()
    until(lambda: system.client.list_offers().catalogs[0].error)
    checks = doctor(system.home)
    kept.rename(system.home / "lab.csv")
    until(lambda: system.client.list_offers().total_offers)

    assert set(those("failed", down)) - {"disk"} == {"server"}
    assert down["config"].verdict == down["keys"].verdict == down["postgres"].verdict == "ok"
    assert set(those("failed", checks)) - {"disk"} == {"backends", "catalogs"}
    assert "lab.csv" in said(checks["backends"]) and "lab.csv" in said(checks["catalogs"])


def test_before_the_first_up_one_check_says_that_there_is_no_server(tmp_path):
    checks = doctor(tmp_path / "home", "--timeout", "1m30s")

    assert set(those("failed", checks)) - {"disk"} == {"settings"}
    assert "skerry up" in said(checks["settings"])


def test_all_that_is_wrong_with_a_machine_is_told_at_once(tmp_path):
    (home := Home(tmp_path / "home")).create()
    ensure_keys(home, has_data=False)
    home.encryption_key.chmod(0o644)
    home.config.write_text("local_fleet: off\nlog_limt: 1MB\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        checks = doctor(
            home.root,
            *("--port", str(min(taken.getsockname()[1], 65533))),
            SKERRY_ADDRESS="no port",
            SKERRY_ENVOY=shutil.which("false"),
            SKERRY_DATABASE_URL=f"postgresql://u:hunter2@/db?host={tmp_path}",
            PATH=str(tmp_path),
        )

    del checks["disk"]
    assert those("failed", checks) == [
        "settings",
        "config",
        "keys",
        "envoy",
        "postgres",
    ]
    assert those("warning", checks) == ["ssh", "ports"]
    assert "config.yml:2" in said(checks["config"])
    assert "mode 644" in said(checks["keys"])
    assert "hunter2" not in str(checks)


def machine(folder, seconds=PATIENCE):
    return ServerMachine(Home(folder), [], seconds)


def test_a_cloud_whose_packages_are_missing(tmp_path, monkeypatch):
    (tmp_path / "config.yml").write_text("backends: [{type: aws}, {type: gcp, project: my-lab}]")
    assert machine(tmp_path).config().verdict is Verdict.OK
    monkeypatch.setitem(sys.modules, "boto3", None)

    found = machine(tmp_path).config()

    assert found.verdict is Verdict.WARNING and "'.[aws]'" in found.remedy


def test_a_lost_key_a_full_disk_a_missing_postgres_and_a_bad_certificate(tmp_path, monkeypatch):
    (tmp_path / "postgres").mkdir()
    expired = Authority(tmp_path).issue("localhost", days=(-9, -1))
    (tmp_path / "config.yml").write_text(f"tls: {{cert: {expired.cert}, key: {expired.key}}}")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100 << 20))
    monkeypatch.setenv("SKERRY_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SKERRY_DATABASE_URL", raising=False)

    found = examine(machine(tmp_path).checks(), PATIENCE)

    assert those("failed", found) == ["config", "keys", "disk"]
    assert "expired" in said(found["config"]) and "from a backup" in found["keys"].remedy
    assert "100MB is free" in found["disk"].message
    assert "not installed" in found["postgres"].message
    assert not (tmp_path / "cache").exists()


@contextlib.contextmanager
def web_server(pair=None, seconds_ahead=0):
    class Handler(http.server.BaseHTTPRequestHandler):
        def date_time_string(self, _=None):
            return super().date_time_string(time.time() + seconds_ahead)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        if pair:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*pair)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def look(monkeypatch, tmp_path):
    """The checks that come before any call."""

    def look(address, ca_file=""):
        way = {"ADDRESS": address, "TOKEN": "unused", "CA_FILE": ca_file, "HOME": tmp_path}
        for name, value in way.items():
            monkeypatch.setenv(f"SKERRY_{name}", str(value))
        with Client() as client:
            checks = client_side.ClientSide(client, PATIENCE).checks()[:3]
            return examine([Check("settings", lambda: ok("")), *checks], PATIENCE)

    return look


@pytest.mark.parametrize(
    ("name", "days", "is_known", "verdict", "words"),
    [
        ("127.0.0.1", (-1, 30), True, "ok", "is trusted"),
        ("127.0.0.1", (-1, 3), True, "warning", "expires in 2d"),
        ("127.0.0.1", (-9, -1), True, "failed", "expired"),
        ("other.example", (-1, 30), True, "failed", "mismatch"),
        ("127.0.0.1", (-1, 30), False, "failed", "SKERRY_CA_FILE"),
    ],
)
def test_the_servers_certificate(look, tmp_path, name, days, is_known, verdict, words):
    authority = Authority(tmp_path)
    with web_server(authority.issue(name, days=days)) as address:
        found = look(f"https://{address}", authority.file if is_known else "")

    assert found["tls"].verdict == verdict and words in said(found["tls"])
    assert found["clock"].verdict == ("skipped" if verdict == "failed" else "ok")


def test_tls_on_one_side_only(look, tmp_path):
    with web_server(Authority(tmp_path).issue("127.0.0.1")) as secure, web_server() as plain:
        lacking, surplus = look(secure)["tls"], look(f"https://{plain}")["tls"]

    assert lacking.verdict == surplus.verdict == "failed"
    assert f"https://{secure}" in lacking.remedy and "take https:// off" in surplus.remedy


def test_a_clock_that_is_off(look):
    with web_server(seconds_ahead=3600) as address:
        clock = look(address)["clock"]

    assert clock.verdict == "warning" and "behind the server's" in clock.message


def test_a_check_that_breaks_hides_no_other_and_long_lists_are_cut():
    checks = [Check("broken", lambda: 1 / 0), Check("long", lambda: warning("", "", "x" * 25))]

    found = examine(checks, PATIENCE)

    assert found["broken"].verdict == "failed" and "division by zero" in found["broken"].message
    assert found["long"].details[9:] == ["x", "... and 15 more"]
