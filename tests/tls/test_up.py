"""What `skerry up` checks of a certificate, and listening beyond loopback in our own network."""

import json
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from skerry import Client, PlaintextWarning, TlsError
from skerry_embedded import own_tls, parts
from skerry_embedded.config import TlsFiles, read_config
from skerry_embedded.errors import ConfigError
from skerry_embedded.layout import SERVICES, Home
from skerry_embedded.state import Plan
from tests.embedded.homes import SKERRY, server_in
from tests.support.authority import PEM, Authority
from tests.support.network import Network
from tests.support.system import NO_DOCKER, task
from tests.support.waiting import PATIENCE


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "ca")


def with_passphrase(pair):
    key = serialization.load_pem_private_key(pair.key.read_bytes(), None)
    locked = serialization.BestAvailableEncryption(b"words")
    pair.key.write_bytes(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, locked))
    return pair


FAULTS = {
    "does not belong to": lambda ca: (ca.issue("a").cert, ca.issue("a").key, ca.file),
    "expired on": lambda ca: (*ca.issue("a", days=(-9, -1)), ca.file),
    "is not valid until": lambda ca: (*ca.issue("a", days=(1, 9)), ca.file),
    "Cannot read the key .*No such file": lambda ca: (ca.issue("a").cert, ca.folder / "none"),
    "it is not a file": lambda ca: (ca.folder, ca.issue("a").key),
    "holds no certificate": lambda ca: reversed(ca.issue("a")),
    "holds no private key": lambda ca: (ca.issue("a").cert, ca.file),
    "has a passphrase": lambda ca: with_passphrase(ca.issue("a")),
    "Envoy cannot use": lambda ca: ca.issue("a", key=ed25519.Ed25519PrivateKey.generate()),
    "no subjectAltName": lambda ca: (*ca.issue(), ca.file),
    "against the CAs that this system knows.*`tls.ca`": lambda ca: ca.issue("a"),
    "against the CA in": lambda ca: (*ca.issue("a"), Authority(ca.folder / "other").file),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_a_bad_certificate_is_explained(authority, complaint):
    with pytest.raises(ConfigError, match=complaint):
        own_tls.check(TlsFiles(*FAULTS[complaint](authority)), "127.0.0.1")


@pytest.mark.parametrize(
    ("names", "bind", "expected"),
    [
        (["localhost", "ml.example", "10.0.0.5"], "0.0.0.0", "ml.example"),
        (["ml.example", "localhost"], "127.0.0.1", "localhost"),
        (["ml.example"], "127.0.0.1", "ml.example"),
        (["*.apps.example", "10.0.0.5"], "10.0.0.5", "10.0.0.5"),
        (["*.apps.example"], "::", "skerry.apps.example"),
    ],
)
def test_the_server_goes_by_a_name_that_its_certificate_has(authority, names, bind, expected):
    assert own_tls.check(TlsFiles(*authority.issue(*names), authority.file), bind).name == expected


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("tls: on", "tls: this is not a mapping"),
        ("tls: {cert: a}", "`key` is missing"),
        ("tls: {cert: a, key: b, cacert: c}", "tls.cacert: unknown key"),
        ("tls: {cert: a, key: '-----BEGIN PRIVATE KEY----- x'}", "not a file's path"),
        ("token_rate_limit: 0", "not a rate"),
        ("token_rate_limit: 100/m", "not a rate"),
        ("telemetry: 9420", "write `telemetry: {port: 9420}`"),
        ("telemetry: {port: 65535}", "from 1 to 65531"),
    ],
)
def test_bad_settings_are_explained(tmp_path, text, complaint):
    (tmp_path / "config.yml").write_text(text)
    with pytest.raises(ConfigError) as raised:
        read_config(tmp_path / "config.yml")
    assert complaint in str(raised.value)


def test_the_rate_limit_and_telemetry_reach_each_service(tmp_path, monkeypatch):
    (tmp_path / "config.yml").write_text("token_rate_limit: 50\ntelemetry: {port: 9420}")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "ours")
    config = read_config(tmp_path / "config.yml")
    plan = Plan(
        1, 3, "envoy", "bin", None, config.limits(), False, telemetry_port=config.telemetry_port
    )

    for port, name in enumerate(SERVICES, 9420):
        given = parts.service_environment(Home(tmp_path), plan, name)
        assert given["SKERRY_TELEMETRY_LISTEN"] == f"127.0.0.1:{port}"
        assert (given["SKERRY_TOKEN_RATE_LIMIT"], given["OTEL_SERVICE_NAME"]) == ("50", "ours")


@pytest.fixture
def place():
    with Network() as network:
        yield network.add()


def inside(place, server, *arguments):
    command = ["nsenter", f"--net={place.netns}", *SKERRY, *arguments]
    environment = server.environment | NO_DOCKER
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_another_machine_logs_in_and_enters_a_job(place, laptop, tmp_path):
    with server_in(tmp_path / "home") as server:
        refused = inside(place, server, "up", "-d", "--bind", "0.0.0.0")
        assert (refused.returncode, "--allow-plaintext" in refused.stderr) == (2, True)
        assert "not an IP address" in inside(place, server, "up", "-d", "--bind", "ml").stderr

        # The recipe in docs/tls.md.
        recipe = "req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=skerry"
        named = ["-addext", f"subjectAltName=IP:{place.address}"]
        subprocess.run(["openssl", *recipe.split(), *named], cwd=server.home, check=True)
        server.configure("tls: {cert: tls.crt, key: tls.key}")
        url = f"https://{place.address}:7420"
        started = inside(place, server, "up", "-d", "--bind", "0.0.0.0")
        assert url in started.stdout, started.stderr
        status = json.loads(inside(place, server, "status", "--json").stdout)
        assert status["services_url"] == f"https://{place.address}:7421"

        try:
            trust = ("--ca-file", str(server.home / "tls.crt"))
            assert laptop.run("login", url, *trust, stdin=server.token()).code == 0
            with Client() as client:
                assert client.get_ssh_access().address == f"{place.address}:7422"
                run = client.wait_run(client.apply_run(task("sleep 600")).id, "running", PATIENCE)
            assert laptop.run("ssh", run.name, "--", "echo inside").out == "inside\n"

            plain = {"SKERRY_ADDRESS": f"{place.address}:7420", "SKERRY_TOKEN": "token"}
            assert laptop.run("ps", **plain).err.count("unencrypted") == 1
            assert "unencrypted" not in laptop.run("ps", **plain, SKERRY_ALLOW_PLAINTEXT="1").err
            with (
                Client(*plain.values()) as client,
                pytest.warns(PlaintextWarning),
                pytest.raises(TlsError),
            ):
                client.get_current_user()
        finally:
            assert inside(place, server, "down").stderr == ""
