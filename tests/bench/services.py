"""Requests through Envoy to nginx, and how soon a replica gets its first."""

import contextlib
import json
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from skerry.addresses import Address
from skerry_embedded.envoy.program import find_program
from skerry_embedded.envoy.shapes import extension, listener
from tests.bench.figures import Figure, median_of
from tests.support.fleets import SshFleet
from tests.support.serving import APP, PROBE, App, ready
from tests.support.sshd import SYSTEM_PATH, Sshd
from tests.support.waiting import until

ROUNDS, SECONDS = 15, 2
QUIET_SECONDS = 20
NGINX = (
    "daemon off; master_process off; pid pid; error_log stderr; events {} http { access_log off; "
    "keepalive_requests 1000000; server { listen 127.0.0.1:$PORT; return 200 ok; } }"
)
_WRITES = (
    "SELECT CAST(sum(n_tup_ins + n_tup_upd + n_tup_del) AS bigint) FROM pg_stat_user_tables "
    "WHERE relname NOT IN ('samples', 'latest_readings')"  # Every running job is sampled.
)
# PostgreSQL counts a write within this long.
_COUNTING_SECONDS = 12


def measure(system):
    if not (shutil.which("wrk") and (nginx := shutil.which("nginx", path=SYSTEM_PATH))):
        pytest.skip("install wrk and nginx")
    commands = [f'echo "{NGINX}" > nginx.conf', f'exec {nginx} -p "$PWD" -c nginx.conf']
    with App(system, commands=commands) as app:
        port = port_of(app)
        yield ratio("direct", app, {"socket_address": {"address": "127.0.0.1", "port_value": port}})
    with Sshd() as host, SshFleet(system, host):
        with App(system, commands=commands) as app, forwarded(host, port_of(app)) as path:
            yield ratio("over SSH", app, {"pipe": {"path": path}})
        firsts = [probe_to_request(system) for _ in range(15)]
        yield median_of("Deciding probe to first request, over SSH", firsts, "ms", 200)
        yield waking(system)
        yield steady_writes(system)


def port_of(app):
    query = f"SELECT port FROM runs.attempts WHERE run_id = '{app.roll().id}'"
    return app.system.sql(query)[0][0]


def ratio(path, app, address):
    """Pair by pair, since the machine's speed drifts within a minute."""
    with plain_envoy(address) as url:
        rates = [(rate(app.url, app.system.token), rate(url)) for _ in range(ROUNDS)]
    ours, plain = map(statistics.median, zip(*rates, strict=True))
    share = statistics.median(100 * first / second for first, second in rates)
    note = f"median of {ROUNDS} pairs; {ours:,.0f} against {plain:,.0f} a second"
    return Figure(f"Requests with auth, of plain Envoy, {path}", share, "%", 70, note, True)


def rate(url, token=None):
    header = ["-H", f"Authorization: Bearer {token}"] if token else []
    said = subprocess.check_output(["wrk", "-t1", "-c32", f"-d{SECONDS}s", *header, url], text=True)
    assert "Non-2xx" not in said and "Socket errors" not in said, said
    return float(re.search(r"Requests/sec:\s+(\S+)", said)[1])


@contextlib.contextmanager
def running(command, is_up):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        try:
            until(is_up)
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def plain_envoy(address):
    """One route to one cluster, with no filter but the router."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    route = {"match": {"prefix": "/"}, "route": {"cluster": "app"}}
    table = {"virtual_hosts": [{"name": "app", "domains": ["*"], "routes": [route]}]}
    router = extension("router", "filters.http.router.v3.Router")
    endpoints = [{"lb_endpoints": [{"endpoint": {"address": address}}]}]
    resources = {
        "listeners": [
            listener(
                "app",
                Address("127.0.0.1", port),
                1 << 20,
                route_config=table,
                http_filters=[router],
            )
        ],
        "clusters": [
            {"name": "app", "load_assignment": {"cluster_name": "app", "endpoints": endpoints}}
        ],
    }
    command = [find_program(), "--config-yaml", json.dumps({"static_resources": resources})]
    command += ["--disable-hot-restart", "--concurrency", "1", "--log-level", "error"]

    def listens():
        with socket.socket() as trial:
            return trial.connect_ex(("127.0.0.1", port)) == 0

    with running(command, listens):
        yield f"http://127.0.0.1:{port}/"


@contextlib.contextmanager
def forwarded(host, port):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "app.sock")
        options = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR"]
        command = ["ssh", "-F", "/dev/null", "-N", "-c", "aes128-gcm@openssh.com"]
        command += [*(f"-o{one}" for one in options), f"-L{path}:127.0.0.1:{port}"]
        command += ["-i", host.key_file, "-p", str(host.port), f"{host.user}@127.0.0.1"]
        with running(command, path.exists):
            yield str(path)


def probe_to_request(system):
    """The probe says when it passed, and a caller tries every 2 ms."""
    probe = 'test -e "$CONTROL/go-all" && date +%s.%N > "$CONTROL/passed"'
    with App(
        system, probes=[{"type": "exec", "command": probe, "interval": "1s", "until_ready": True}]
    ) as app:
        app.apply()
        app.until(lambda run: "fails" in run.message)
        app.tell("go")
        while app.get().status_code != 200:
            time.sleep(0.002)
        return 1000 * (time.time() - float((app.control / "passed").read_text()))


def waking(system):
    waits = []
    for _ in range(9):
        with App(system, replicas="0..1", scaling={"metric": "rps", "target": 9}) as app:
            app.apply()
            until(lambda: app.http.get(app.url, headers={"authorization": ""}).status_code == 401)
            began = time.perf_counter()
            app.get().raise_for_status()
            waits.append(time.perf_counter() - began - own_start(app))
    return median_of("Waking from zero, beyond the app's start", waits, "s", 0.5)


def own_start(app):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env, began = {**app.env, "PORT": str(port), "SKERRY_REPLICA": "0"}, time.perf_counter()
    with subprocess.Popen([sys.executable, "-IS", APP], env=env) as process:
        while True:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.001)
        process.kill()
        return time.perf_counter() - began


def steady_writes(system):
    with App(system, replicas=5, probes=[PROBE]) as app:
        assert len(ready(app.roll())) == 5
        until(lambda: not system.sql("SELECT 1 FROM runs.work"), "the queues to empty")
        time.sleep(_COUNTING_SECONDS)
        ((before,),) = system.sql(_WRITES)
        time.sleep(QUIET_SECONDS + _COUNTING_SECONDS)
        ((after,),) = system.sql(_WRITES)
    note = f"5 replicas probed every second, for {QUIET_SECONDS} s"
    return Figure("Database writes under steady probes", after - before, "", 0, note)
