"""What `docker compose config` makes of the Compose files. It needs no engine."""

import json
import shutil
import subprocess
from pathlib import PurePath

import pytest

from tests.deploy.chart import SERVICES
from tests.deploy.source import peers_of
from tests.support.tools import REPOSITORY, tool

TLS = ("compose.yml", "compose.tls.yml")


@pytest.fixture
def folder(tmp_path):
    """A copy, which has none of a developer's own .env and credentials."""
    for name in TLS:
        shutil.copy(REPOSITORY / "deploy" / name, tmp_path)
    return tmp_path


def config(folder, files=("compose.yml",), **environment):
    command = [tool("docker-compose", pinned=True), *(f"--file={name}" for name in files)]
    return subprocess.run(
        [*command, "config", "--format", "json"],
        cwd=folder,
        env={"HOME": str(folder), **environment},
        capture_output=True,
        text=True,
    )


def services(*arguments, **environment):
    done = config(*arguments, **environment)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def published(found):
    every = [port for one in found.values() for port in one.get("ports", [])]
    return {(port.get("host_ip"), port["published"], port["target"]) for port in every}


def test_it_is_accepted_with_nothing_set_and_publishes_only_on_loopback(folder):
    found = services(folder)

    assert found.keys() == {*SERVICES, "postgres", "redis", "keys", "envoy-config", "envoy"}
    assert published(found) == {("127.0.0.1", str(port), port) for port in (7420, 7421, 7422)}
    assert {name for name, one in found.items() if "healthcheck" not in one} == {
        "keys",
        "envoy-config",
    }
    # They ask for no password.
    assert found["postgres"]["network_mode"] == found["redis"]["network_mode"] == "none"


def test_a_broken_file_is_refused(folder):
    path = folder / "compose.yml"
    path.write_text(path.read_text().replace("working_dir", "workdir"))

    done = config(folder)

    assert done.returncode != 0
    assert "workdir" in done.stderr


def test_the_ports_are_opened_to_others_only_together_with_tls(folder):
    assert "PUBLIC_HOST" in config(folder, TLS).stderr

    found = services(folder, TLS, PUBLIC_HOST="skerry.invalid", API_PORT="443")

    assert published(found) == {(None, "443", 7420), (None, "7421", 7421), (None, "7422", 7422)}
    envoy = found["envoy-config"]["environment"]
    assert envoy["SKERRY_TLS_CERT_FILE"] and not envoy["SKERRY_ALLOW_PLAINTEXT"]
    assert found["agent-gateway"]["environment"]["SKERRY_SSH_ADDRESS"] == "skerry.invalid:7422"


def test_every_address_is_one_that_is_listened_on(folder):
    found = services(folder)

    def settings(name, ending):
        stated = found[name]["environment"].items()
        return {key: value.split(":") for key, value in stated if key.endswith(ending)}

    for name in (*SERVICES, "envoy-config"):
        addresses = settings(name, "_ADDRESS")
        addresses.pop("SKERRY_SSH_ADDRESS", None)
        for host, port in addresses.values():
            assert ["0.0.0.0", port] in settings(host, "_LISTEN").values()
        for variable, callee in peers_of(name).items():
            assert addresses[variable][0] == callee


def test_every_path_is_on_a_volume_and_envoy_shares_the_gateways(folder):
    found = services(folder, TLS, PUBLIC_HOST="skerry.invalid")

    def volume_of(name, path):
        holders = [
            one for one in found[name]["volumes"] if PurePath(path).is_relative_to(one["target"])
        ]
        assert holders, f"{name} has no volume for {path}"
        return max(holders, key=lambda one: len(one["target"])).get("source")

    for name in (*SERVICES, "envoy-config"):
        for value in found[name]["environment"].values():
            if value and value.startswith("/"):
                source = volume_of(name, value)
                assert name != "envoy-config" or volume_of("envoy", value) == source
    run_folder = found["agent-gateway"]["environment"]["SKERRY_RUN_DIR"]
    assert found["envoy"]["working_dir"] == run_folder
    assert volume_of("envoy", run_folder) == volume_of("agent-gateway", run_folder) == "gateway"
    assert found["envoy"]["user"] == found["agent-gateway"]["user"]
    assert "keys" not in {one["source"] for one in found["envoy"]["volumes"]}


def test_only_fleets_and_offers_get_cloud_credentials(folder):
    (folder / "cloud.env").write_text("LAMBDA_API_KEY=secret\n")

    found = services(folder)

    given = {name for name, one in found.items() if "LAMBDA_API_KEY" in one.get("environment", {})}
    assert given == {"fleets", "offers"}
