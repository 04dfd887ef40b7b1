"""`skerry serve` and `skerry bootstrap` with settings that are wrong."""

import shutil
import stat

import pytest

from skerry_chassis import mutual_tls, peers
from skerry_chassis.settings import StartupError
from skerry_embedded import bootstrap
from skerry_embedded.errors import ServerError
from tests.support.cluster import Cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), postgres, replicas=1)
    cluster.prepare()
    yield cluster
    cluster.down()


def refusal(cluster, part, **changes):
    settings = cluster.settings(part, 0) | {f"SKERRY_{key}": one for key, one in changes.items()}
    done = cluster.skerry("serve", part, env=settings, check=False)
    assert done.returncode
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    return done.stderr.decode()


@pytest.mark.parametrize(
    ("part", "changes", "words"),
    [
        ("runs", {"LISTEN": "", "FLEETS_ADDRESS": ""}, "SKERRY_LISTEN, SKERRY_FLEETS_ADDRESS"),
        ("runs", {"CONFIG": "/nowhere.yml"}, "/nowhere.yml, which does not exist"),
        ("runs", {"SERVICES_URL": ""}, "Set SKERRY_SERVICES_URL, or `services.url`"),
        ("runs", {"RUN_DIR": "/dev/null"}, "it is not a folder"),
        ("offers", {"LISTEN": "0.0.0.0:7430", "MTLS_DIR": ""}, "or pass --allow-plaintext"),
        ("offers", {"GATEWAY_ADDRESS": "localhost"}, "'localhost' is not HOST:PORT"),
        ("agent-gateway", {"ADVERTISE": "0.0.0.0:1"}, "other gateways cannot call 0.0.0.0"),
    ],
)
def test_a_wrong_setting_is_named_with_its_remedy(cluster, part, changes, words):
    assert words in refusal(cluster, part, **changes)


def test_a_token_that_cannot_be_had_names_the_gateway_and_the_cause(cluster, monkeypatch):
    for name, value in cluster.settings("agent-gateway", 0).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(peers, "DEADLINE_SECONDS", 0.1)

    with pytest.raises(ServerError, match="Connection refused") as refusal:
        bootstrap.admin_token()

    assert f"at {cluster.address_of('agent-gateway', 0)} issued" in str(refusal.value)


def test_a_newer_schema_is_refused(cluster):
    cluster.sql("CREATE SCHEMA metering")
    cluster.sql("CREATE TABLE metering.alembic_version AS SELECT '9999' AS version_num")

    assert "Install the newer Skerry" in refusal(cluster, "metering")


def test_keys_are_private_and_never_made_twice(cluster):
    def contents():
        files = [path for path in (cluster.home / "keys").rglob("*") if path.is_file()]
        return {path: (stat.S_IMODE(path.stat().st_mode), path.read_bytes()) for path in files}

    before = contents()
    cluster.skerry("bootstrap", "keys", cluster.home / "keys")

    assert contents() == before
    assert [mode for mode, _ in before.values()] == [0o600] * 5


@pytest.mark.parametrize("name", ["ca.crt", "tls.crt", "tls.key"])
def test_certificates_that_do_not_belong_together_are_refused(cluster, tmp_path, monkeypatch, name):
    cluster.skerry("bootstrap", "keys", tmp_path)
    monkeypatch.setenv("SKERRY_MTLS_DIR", str(tmp_path / "mtls"))
    assert mutual_tls.configured()

    shutil.copy(cluster.home / "keys/mtls" / name, tmp_path / "mtls")
    with pytest.raises(StartupError, match="`skerry bootstrap keys` makes such files"):
        mutual_tls.configured()

    (tmp_path / "mtls" / name).unlink()
    assert b"has only" in cluster.skerry("bootstrap", "keys", tmp_path, check=False).stderr
