"""A real Envoy, as `skerry serve envoy` starts it, before gRPC servers that name themselves."""

import contextlib
import json
import os
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import pytest
from grpc_health.v1 import health, health_pb2_grpc

from skerry.runs.v1 import runs_pb2, runs_pb2_grpc
from skerry_chassis.data_plane import READY_ANSWER
from skerry_embedded.envoy.standalone import serve_envoy
from skerry_embedded.errors import ServerError
from tests.support.authority import Authority
from tests.support.ports import free_ports
from tests.support.waiting import PATIENCE, until

SERVE = """
from skerry_embedded.envoy.standalone import serve_envoy
serve_envoy(write_only=False, allow_plaintext=False)
"""
UPSTREAMS = ("RUNS", "FLEETS", "OFFERS", "METERING", "GATEWAY", "JOB_METRICS")


class Replica(runs_pb2_grpc.RunServiceServicer):
    def __init__(self, name, authority, pair):
        self.name, self.health = name, health.HealthServicer()
        self.server = grpc.server(ThreadPoolExecutor(4))
        runs_pb2_grpc.add_RunServiceServicer_to_server(self, self.server)
        health_pb2_grpc.add_HealthServicer_to_server(self.health, self.server)
        credentials = grpc.ssl_server_credentials(
            [(pair.key.read_bytes(), pair.cert.read_bytes())], authority.file.read_bytes(), True
        )
        self.port = self.server.add_secure_port("127.0.0.1:0", credentials)
        self.server.start()

    def GetRun(self, request, context):
        return runs_pb2.Run(name=self.name)


class Deployment:
    def __init__(self, folder):
        self.folder = folder
        self.public, internal = Authority(folder / "public"), Authority(folder / "mtls")
        self.pair = self.public.issue("localhost")
        own = internal.issue("skerry-internal", stem="tls")
        self.replicas = {name: Replica(name, internal, own) for name in ("a", "b", "c")}
        self.replicas["misnamed"] = Replica("misnamed", internal, internal.issue("localhost"))
        self.internal, self.next = internal, Authority(folder / "next")
        self.replicas["next"] = Replica("next", self.next, self.next.issue("skerry-internal"))
        addresses = ", ".join(f"localhost:{one.port}" for one in self.replicas.values())
        self.api, self.services = free_ports(2)
        self.settings = {
            **{f"SKERRY_{name}_ADDRESS": addresses for name in UPSTREAMS},
            "SKERRY_RUN_DIR": str(folder / "run"),
            "SKERRY_API_LISTEN": f"127.0.0.1:{self.api}",
            "SKERRY_SERVICES_LISTEN": f"localhost:{self.services}",
            "SKERRY_TLS_CERT_FILE": str(self.pair.cert),
            "SKERRY_TLS_KEY_FILE": str(self.pair.key),
            "SKERRY_MTLS_DIR": str(internal.folder),
        }
        trust = grpc.ssl_channel_credentials(self.public.file.read_bytes())
        options = [("grpc.enable_http_proxy", 0)]
        self.channel = grpc.secure_channel(f"localhost:{self.api}", trust, options)

    def context(self):
        return ssl.create_default_context(cafile=self.public.file)

    def http(self, method, path, **more):
        url = f"https://localhost:{self.api}{path}"
        return httpx.request(
            method, url, verify=self.context(), trust_env=False, timeout=PATIENCE, **more
        )

    @contextlib.contextmanager
    def handshake(self, port, *protocols):
        context = self.context()
        context.set_alpn_protocols(protocols)
        with (
            socket.create_connection(("127.0.0.1", port), PATIENCE) as plain,
            context.wrap_socket(plain, server_hostname="localhost") as secured,
        ):
            yield secured

    def answerers(self):
        call = runs_pb2_grpc.RunServiceStub(self.channel).GetRun
        request = runs_pb2.GetRunRequest()
        return {call(request, timeout=PATIENCE, wait_for_ready=True).name for _ in range(20)}


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    deployment = Deployment(tmp_path_factory.mktemp("envoy"))
    environment = os.environ | deployment.settings
    with subprocess.Popen([sys.executable, "-c", SERVE], env=environment) as envoy:
        try:
            deployment.answerers()
            yield deployment
        finally:
            envoy.kill()
            deployment.channel.close()
            for replica in deployment.replicas.values():
                replica.server.stop(None)


def test_calls_avoid_replicas_that_are_misnamed_draining_or_dead(deployment):
    until(lambda: deployment.answerers() == {"a", "b", "c"})

    deployment.replicas["a"].health.enter_graceful_shutdown()
    until(lambda: deployment.answerers() == {"b", "c"})

    deployment.replicas["b"].server.stop(PATIENCE).wait()
    assert "c" in deployment.answerers()  # No call fails, even before a health check has.
    until(lambda: deployment.answerers() == {"c"})
    assert deployment.http("POST", "/skerry.runs.v1.RunService/GetRun", json={}).json()["name"]


@pytest.mark.parametrize("protocol", ["h2", "http/1.1"])
def test_both_ports_offer_both_protocols(deployment, protocol):
    for port in (deployment.api, deployment.services):
        with deployment.handshake(port, protocol) as connection:
            assert connection.selected_alpn_protocol() == protocol


def test_it_is_ready_only_while_its_own_gateway_answers(deployment):
    def status(path="/readyz"):
        return deployment.http("GET", path).status_code

    def is_ready_once_answered():
        with contextlib.suppress(OSError), gateway.accept()[0] as envoy:
            envoy.settimeout(PATIENCE)
            envoy.recv(1)
            envoy.sendall(READY_ANSWER)
        return status() == 200

    assert (status(), status("/livez")) == (503, 200)
    folder = os.open(deployment.folder / "run", os.O_PATH)
    with socket.create_server(
        f"/proc/self/fd/{folder}/ready.sock", family=socket.AF_UNIX
    ) as gateway:
        os.close(folder)
        gateway.settimeout(PATIENCE)
        until(is_ready_once_answered)
        until(lambda: status() == 503, "a gateway that only listens to count for nothing")


def until_served(deployment, certificate):
    def is_served(port):
        with deployment.handshake(port, "h2") as connection:
            return ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True)) == certificate

    until(lambda: is_served(deployment.api) and is_served(deployment.services))


def test_a_renewed_certificate_is_served_without_a_restart(deployment):
    renewed = deployment.public.issue("localhost")
    certificate = renewed.cert.read_text()

    renewed.cert.replace(deployment.pair.cert)
    renewed.key.replace(deployment.pair.key)

    until_served(deployment, certificate)


def test_a_secret_that_kubernetes_swaps_is_served(deployment):
    folder = deployment.public.folder

    def link(name, target):
        (folder / "draft").symlink_to(target)
        (folder / "draft").replace(folder / name)

    for version in ("..first", "..second"):
        (folder / version).mkdir()
        pair = deployment.public.issue("localhost", stem=f"{version}/tls")
        link("..data", version)
        if version == "..first":
            link(deployment.pair.cert.name, "..data/tls.crt")
            link(deployment.pair.key.name, "..data/tls.key")
        until_served(deployment, pair.cert.read_text())


def test_a_new_internal_authority_is_taken_up_without_a_restart(deployment):
    assert "next" not in deployment.answerers()
    both = deployment.next.folder / "both.crt"
    both.write_bytes(deployment.internal.file.read_bytes() + deployment.next.file.read_bytes())

    both.replace(deployment.internal.file)
    for file in deployment.next.issue("skerry-internal", stem="tls"):
        file.replace(deployment.internal.folder / file.name)

    until(lambda: "next" in deployment.answerers())


@pytest.fixture
def write_config(tmp_path, monkeypatch):
    def write(allow_plaintext=False, **changes):
        settings = {f"{name}_ADDRESS": "localhost:1" for name in UPSTREAMS}
        settings |= {"API_LISTEN": "127.0.0.1:2", "SERVICES_LISTEN": "[::1]:3"}
        for name, value in (settings | {"RUN_DIR": str(tmp_path)} | changes).items():
            monkeypatch.setenv(f"SKERRY_{name}", value)
        serve_envoy(write_only=True, allow_plaintext=allow_plaintext)
        return json.loads((tmp_path / "envoy.json").read_text())

    return write


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"API_LISTEN": "0.0.0.0:7420"}, "0.0.0.0:7420 without TLS.*--allow-plaintext"),
        ({"SERVICES_LISTEN": "[::]:7421"}, "7421 without TLS"),
        ({"API_LISTEN": "example:7420"}, "SKERRY_API_LISTEN.*not an IP address"),
        ({"RUNS_ADDRESS": "runs:1,runs"}, "SKERRY_RUNS_ADDRESS.*'runs' is not HOST:PORT"),
        ({"OFFERS_ADDRESS": ""}, "SKERRY_OFFERS_ADDRESS is not set"),
        ({"TLS_CERT_FILE": "tls.crt"}, "SKERRY_TLS_KEY_FILE is not set"),
    ],
)
def test_bad_settings_are_named(write_config, changes, complaint):
    with pytest.raises(ServerError, match=complaint):
        write_config(**changes)


@pytest.mark.parametrize("consent", [{"allow_plaintext": True}, {"ALLOW_PLAINTEXT": "1"}])
def test_plain_text_beyond_loopback_can_be_allowed(write_config, consent):
    api = write_config(API_LISTEN="0.0.0.0:7420", **consent)["static_resources"]["listeners"][0]
    assert api["address"]["socket_address"] == {"address": "0.0.0.0", "port_value": 7420}
