"""The chart's commands, settings, probes and hook, run as processes with TLS and mutual TLS."""

import json
import os
import ssl
import subprocess
import sys

import asyncpg
import httpx
import pytest

from tests.deploy.chart import LEAST, Release
from tests.deploy.pods import Cluster, pod_address
from tests.support.authority import Authority
from tests.support.serving import APP, PROBE
from tests.support.sshd import Sshd
from tests.support.system import NO_DOCKER, SKERRY, unique_name
from tests.support.waiting import PATIENCE, until

GATEWAY = "agent-gateway"
VALUES = LEAST | {
    "config": {"text": "host_grace: 10m\n"},
    "gateway": {"drainSeconds": 600},
    # Only the gateways keep their two, since each process costs seconds to start.
    **{name: {"replicas": 1} for name in ("runs", "fleets", "offers", "metering")},
}


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
async def database_url(postgres):
    name = unique_name("chart")
    admin = await asyncpg.connect(postgres.url())
    await admin.execute(f'CREATE DATABASE "{name}"')
    await admin.close()
    return postgres.url(name)


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "authority")


@pytest.fixture
def cluster(tmp_path, authority, database_url):
    subprocess.run([SKERRY, "bootstrap", "keys", tmp_path / "keys"], check=True)
    pair = authority.issue(*map(pod_address, range(1, 12)))
    secrets = {
        "keys": files_in(tmp_path / "keys"),
        "mtls": files_in(tmp_path / "keys/mtls"),
        "tls": {"tls.crt": pair.cert.read_bytes(), "tls.key": pair.key.read_bytes()},
        "database": {"url": database_url.encode()},
    }
    trust = ssl.create_default_context(cafile=authority.file)
    with Cluster(Release(VALUES), secrets, tmp_path, trust) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def host():
    with Sshd(env=NO_DOCKER) as host:
        yield host


def test_a_release_runs_work_through_either_gateway_while_one_is_replaced(
    host, cluster, authority, tmp_path
):
    leaving, staying = cluster.pods[GATEWAY]
    command = ["skerry", "bootstrap", "token"]
    with leaving.exec(leaving.containers[GATEWAY], command, stdout=subprocess.PIPE) as issuing:
        token = issuing.stdout.read().decode().strip()

    def apply(pod, document):
        environment = {
            "PATH": os.environ["PATH"],
            "SKERRY_HOME": str(tmp_path / "home"),
            "SKERRY_ADDRESS": f"https://{pod.address}:7420",
            "SKERRY_CA_FILE": str(authority.file),
            "SKERRY_TOKEN": token,
        }
        done = subprocess.run(
            [SKERRY, "apply", "-f", "-", "-y"],
            input=json.dumps(document),
            env=environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def call(pod, port, path):
        url, headers = f"https://{pod.address}:{port}{path}", {"authorization": f"Bearer {token}"}
        return httpx.get(url, headers=headers, verify=cluster.trust, trust_env=False, timeout=30)

    hosts = {"ssh_config": {"hosts": [host.fleet_entry()]}, "runtime": "process"}
    apply(leaving, {"type": "fleet", "name": "lab", "blocks": "shared", **hosts})
    task = {"type": "task", "commands": ["echo $((6 * 7))-answered"]}
    assert "42-answered" in apply(staying, task)
    service = {
        "type": "service",
        "name": "app",
        "port": "auto",
        "env": {"CONTROL": str(tmp_path), "VERSION": "v1"},
        "commands": [f"exec {sys.executable} -IS {APP}"],
        "probes": [PROBE],
    }
    assert "https://skerry.invalid:7421/services/main/app/" in apply(leaving, service)
    app = (7421, "/services/main/app/health")
    for pod in (leaving, staying):
        assert call(pod, *app).is_success
        assert call(pod, 7420, "/metrics").is_success
    assert "connection" not in call(leaving, *app).headers

    with leaving.in_pre_stop_hook(GATEWAY):
        until(lambda: call(leaving, 7420, "/readyz").status_code == 503, "the drain")
        reply = call(leaving, *app)
        assert (reply.status_code, reply.headers["connection"]) == (200, "close")
    assert leaving.terminate() == {GATEWAY: 0, "envoy": 0}

    assert call(staying, *app).is_success

    leaving.start()
    until(leaving.passes_its_probes, "the new pod")
    assert call(leaving, *app).is_success
    assert "42-answered" in apply(leaving, task)
