"""One service's process on its own: its probes, its settings, and how it ends."""

import asyncio
import contextlib
import os
import socket
import ssl
import subprocess
import sys

import grpc
import httpx
import pytest
from sqlalchemy import insert, text

from skerry.addresses import parse_address
from skerry.gateway.v1.internal_pb2 import Policy
from skerry.metering.v1.budgets_pb2 import ListBudgetsRequest
from skerry.metering.v1.budgets_pb2_grpc import BudgetServiceStub
from skerry_chassis.service import Service
from skerry_chassis.settings import Settings
from skerry_chassis.tables import last_policy
from skerry_embedded.bootstrap import make_keys
from tests.support.collector import Collector
from tests.support.ports import free_port
from tests.support.services import revisions_of
from tests.support.waiting import PATIENCE, eventually, until


class Metering:
    def __init__(self, folder):
        make_keys(folder)
        self.folder, self.log = folder, folder / "log"
        self.rpcs, self.monitor, self.jobs = (f"127.0.0.1:{free_port()}" for _ in range(3))
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SKERRY_", "OTEL_"))}
        self.environment = inherited | {
            "SKERRY_LISTEN": self.rpcs,
            "SKERRY_TELEMETRY_LISTEN": self.monitor,
            "SKERRY_JOB_METRICS_LISTEN": self.jobs,
            "SKERRY_DATABASE_URL": f"postgresql://skerry@127.0.0.1:{free_port()}/none",
            "SKERRY_GATEWAY_ADDRESS": f"127.0.0.1:{free_port()}",
            "SKERRY_SERVICE_TOKEN_FILE": str(folder / "service-token"),
            "SKERRY_ENCRYPTION_KEY_FILE": str(folder / "encryption-key"),
        }

    @contextlib.contextmanager
    def running(self, **settings):
        command = [sys.executable, "-m", "skerry_metering"]
        with (
            self.log.open("wb") as log,
            subprocess.Popen(command, env=self.environment | settings, stderr=log) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    def get(self, path):
        return httpx.get(f"http://{self.monitor}{path}", trust_env=False, timeout=PATIENCE)

    def status(self, path):
        with contextlib.suppress(httpx.TransportError):
            return self.get(path).status_code


@pytest.fixture
def metering(tmp_path):
    return Metering(tmp_path)


@pytest.fixture
async def database(open_database, postgres, metering):
    """With a stored policy, so that it is ready without a gateway."""
    database = await open_database("metering")
    policy = Policy().SerializeToString()
    await database.execute(insert(last_policy).values(singleton=True, policy=policy))
    ((name,),) = await database.execute(text("SELECT current_database()"))
    metering.environment["SKERRY_DATABASE_URL"] = postgres.url(name)
    return database


def test_without_postgresql_it_is_alive_and_not_ready(metering):
    with metering.running():
        until(lambda: metering.status("/livez") == 200)

        assert metering.status("/readyz") == 503
        assert metering.status("/other") == 404
        page = metering.get("/metrics").text
        assert 'skerry_database_up{component="metering"} 0.0' in page
        assert "skerry_spend_usd" not in page
        with socket.create_connection(parse_address(metering.monitor), PATIENCE) as confused:
            confused.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
            assert confused.recv(1) == b""
        assert metering.status("/livez?verbose") == 200


async def test_it_is_not_ready_from_the_first_step_of_stopping(metering, database, monkeypatch):
    for name, value in metering.environment.items():
        monkeypatch.setenv(name, value)
    service, stop, seen = Service("metering", Settings.from_environment()), asyncio.Event(), []

    async def probe():
        seen[:] = [await asyncio.to_thread(metering.status, one) for one in ("/readyz", "/livez")]
        return seen == [200, 200]

    service.before_stop.append(probe)
    await service.be_monitored("metering")
    await service.prepare(revisions_of("metering"))
    serving = asyncio.create_task(service.serve(stop))
    try:
        await eventually(probe)
    finally:
        stop.set()
        await serving

    assert seen == [503, 200]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
async def test_a_collector_that_never_answers_holds_up_no_call_and_no_stop(
    metering, database, protocol
):
    with Collector() as collector:
        collector.answering.clear()
        settings = collector.environment(protocol) | {"OTEL_EXPORTER_OTLP_TIMEOUT": "100000"}
        with metering.running(**settings) as process:
            await eventually(lambda: metering.status("/readyz") == 200)
            async with grpc.aio.insecure_channel(metering.rpcs) as line:
                for _ in range(2):
                    refused = BudgetServiceStub(line).ListBudgets(ListBudgetsRequest())
                    assert await refused.code() is grpc.StatusCode.UNAUTHENTICATED
                    await eventually(collector.spans)

            process.terminate()

            assert process.wait(PATIENCE) == 0
    assert {one.label for one in collector.spans()} == {"metering: ListBudgets"}
    assert "Traceback" not in metering.log.read_text()


async def test_jobs_metrics_are_served_on_tcp_to_holders_of_a_certificate(metering, database):
    keys = metering.folder / "mtls"
    tls = ssl.create_default_context(cafile=keys / "ca.crt")

    def get():
        with httpx.Client(verify=tls, trust_env=False, timeout=PATIENCE) as http:
            name = {"sni_hostname": "skerry-internal"}
            return http.get(f"https://{metering.jobs}/metrics", extensions=name)

    with metering.running(SKERRY_MTLS_DIR=str(keys)):
        await eventually(lambda: metering.status("/readyz") == 200)

        with pytest.raises(httpx.TransportError):
            get()
        tls.load_cert_chain(keys / "tls.crt", keys / "tls.key")
        assert get().status_code == 401  # It still needs a user's token.


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"SKERRY_TELEMETRY_LISTEN": "9420"}, "SKERRY_TELEMETRY_LISTEN is not usable"),
        ({"SKERRY_JOB_METRICS_LISTEN": "192.0.2.1:1"}, "192.0.2.1:1 is beyond loopback"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "127.0.0.1:4318"}, "write it like http://"),
    ],
)
async def test_a_bad_setting_is_named(metering, database, settings, complaint):
    with metering.running(**settings) as process:
        assert process.wait(PATIENCE) == 1

    assert complaint in metering.log.read_text()
    assert "Traceback" not in metering.log.read_text()
