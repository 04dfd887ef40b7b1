"""New signing and encryption keys, on a server that is at work."""

import importlib
import json
import os
import threading

import pytest

from skerry import Client
from skerry.home import read_credentials
from skerry_chassis.key_file import format_keys, read_keys, successor
from skerry_embedded import postgres
from skerry_embedded.key_rotation import SEALING_PARTS
from skerry_embedded.layout import SERVICES
from tests.access.team import ask_every_service, refused
from tests.support.serving import App, http_client
from tests.support.system import System, task, unique_name
from tests.support.uploads import Archive
from tests.support.waiting import until

pytestmark = pytest.mark.journeys

SHOW = "cat file; echo $KEPT"
FLEET = "{type: fleet, name: pool, nodes: 0..1}"


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with System(tmp_path_factory.mktemp("home")) as system:
        yield system
        assert system.logged_errors() == []


@pytest.fixture(scope="module")
def stored(system):
    """Something in every encrypted column, and the spec of a run that needs it."""
    system.client.set_secret("KEPT", "secret")
    system.client.apply_fleet(FLEET, request_id="fleet")
    files, env = [Archive(system, b"upload ").send()], {"KEPT": "${{ secrets.KEPT }}"}
    spec = task(SHOW, name="", fleets=["local"], files=files, env=env)
    system.finish(system.client.apply_run(spec, request_id="run"))
    return spec


def key_file(system):
    return system.home / "keys" / "encryption-key"


def assert_all_opens(system, spec):
    client = system.client
    repeated = client.apply_run(spec, request_id="run")  # Its digest must still match.
    assert list(repeated.spec.commands) == [SHOW]
    assert client.apply_fleet(FLEET, request_id="fleet").spec.name == "pool"
    assert system.log(system.run(spec)) == b"upload secret\n"
    assert client.create_token().token and client.get_ssh_access().host_key


def test_every_encrypted_column_is_listed_for_rotation():
    for part, package in SERVICES.items():
        importlib.import_module(f"{package}.__main__")  # So that every table is defined.
        tables = [] if part == "offers" else importlib.import_module(f"{package}.tables")
        named = {
            str(column)
            for table in (tables and tables.metadata.tables.values())
            for column in table.columns
            if "sealed" in str(column) and column.type.python_type is bytes
        }
        module = part in SEALING_PARTS and importlib.import_module(f"{package}.sealed_columns")
        assert {str(one.column) for one in (module.SEALED if module else ())} == named


def test_one_command_replaces_the_encryption_key_while_secrets_are_written(system, stored):
    (old,), written, is_over = read_keys(key_file(system)), [], threading.Event()

    def write():
        while not is_over.wait(0.05):
            written.append(system.client.set_secret(f"S{len(written) % 150}", "x").name)

    (writer := threading.Thread(target=write)).start()
    try:
        count = system.json("key", "rotate", "encryption")["resealed_count"]
    finally:
        is_over.set()
        writer.join()

    (new,) = read_keys(key_file(system))
    assert (new != old, count >= 7, key_file(system).stat().st_mode & 0o777) == (True, True, 0o600)
    assert_all_opens(system, stored)
    env = {name: f"${{{{ secrets.{name} }}}}" for name in written}
    run = system.run(task("env | grep -c '^S[0-9]*=x$'", fleets=["local"], env=env))
    assert int(system.log(run)) == len(env)


def test_a_rotation_by_another_version_leaves_the_key_file_alone(system):
    before = key_file(system).read_bytes()
    ((revision,),) = system.sql("SELECT version_num FROM runs.alembic_version")
    system.sql("UPDATE runs.alembic_version SET version_num = '0001'")
    try:
        refused = system.skerry("key", "rotate", "encryption", check=False)
    finally:
        system.sql(f"UPDATE runs.alembic_version SET version_num = '{revision}'")

    assert b"Use the version that the services run" in refused.stderr
    assert key_file(system).read_bytes() == before


def test_an_interrupted_rotation_loses_nothing_and_the_next_finishes_it(system, stored):
    (old,) = read_keys(key_file(system))
    # With a service frozen it cannot get as far as dropping the old key.
    with system.frozen("fleets"), system.background("key", "rotate", "encryption"):
        until(lambda: len(read_keys(key_file(system))) == 2, "the new key")
        second = system.skerry("key", "rotate", "encryption", check=False)
        assert (second.returncode, b"Another rotation" in second.stderr) == (1, True)
    assert read_keys(key_file(system))[1] == old
    assert_all_opens(system, stored)

    system.skerry("key", "rotate", "encryption")

    assert len(keys := read_keys(key_file(system))) == 1 and old not in keys
    system.down()
    assert b"not up" in system.skerry("key", "rotate", "encryption", check=False).stderr
    system.up()
    assert_all_opens(system, stored)


def test_a_deployment_rotates_by_its_environment_and_learns_of_a_missing_key(
    system, stored, tmp_path
):
    folder = os.open(system.home / "postgres", os.O_PATH)
    path, (old,) = key_file(system), read_keys(key_file(system))
    env = {
        "SKERRY_HOME": str(tmp_path),
        "SKERRY_DATABASE_URL": postgres.database_url(f"/proc/{os.getpid()}/fd/{folder}"),
        "SKERRY_ENCRYPTION_KEY_FILE": str(path),
    }
    try:
        (wrong := tmp_path / "wrong").write_text(format_keys([successor(old)]))
        with_wrong = env | {"SKERRY_ENCRYPTION_KEY_FILE": str(wrong)}
        failed = system.skerry("key", "reseal", env=with_wrong, check=False)
        assert (failed.returncode, b"runs.secrets" in failed.stderr) == (1, True)

        new = system.skerry("key", "generate", env=env).stdout.decode()
        path.write_text(new + format_keys([old]))
        done = system.skerry("key", "reseal", "--json", env=env)
    finally:
        os.close(folder)

    assert json.loads(done.stdout)["resealed_count"] >= 7
    assert b"The others can go" in done.stderr
    path.write_text(new)
    assert_all_opens(system, stored)


def test_old_tokens_work_in_services_and_envoy_until_their_signing_key_is_retired(system):
    def works(token):
        with Client(system.address, token, "main") as client, http_client(token) as http:
            return ask_every_service(client), http.get(app.url).status_code

    with App(system, fleets=["local"]) as app:
        app.roll()
        request_id = unique_name("request")
        old = system.client.create_token(request_id=request_id)
        old_key = old.record.signing_key_id
        with refused("SIGNING_KEY_IN_USE"):
            system.client.retire_signing_key(old_key)

        new_key = system.json("key", "rotate", "signing")["id"]
        new = system.client.create_token()
        assert new.record.signing_key_id == new_key != old_key
        assert system.client.create_token(request_id=request_id).token == old.token
        assert works(old.token) == works(new.token) == ({""}, 200)
        listed = system.json("key", "list")["signing_keys"]
        assert [(one["id"], one["current"]) for one in listed] == [
            (new_key, True),
            (old_key, False),
        ]
        with refused("SIGNING_KEY_IN_USE"):  # It signed the caller's own token.
            system.client.retire_signing_key(old_key)
        assert b"-y" in system.skerry("key", "retire", old_key, check=False).stderr
        next(stream := system.client.watch_fleet("local"))

        ended = system.json("key", "retire", old_key, "-y")["ended_token_count"]

        with refused("TOKEN_INVALID"):
            list(stream)
        system.client.close()
        system.client = Client(system.address, read_credentials(system.home).token, "main")
        assert ended == listed[1]["token_count"]
        assert works(old.token) == ({"TOKEN_INVALID"}, 401)
        assert works(new.token) == ({""}, 200)
        assert {one.signing_key_id for one in system.client.list_tokens()} == {new_key}
        assert next(system.client.list_all_audit_events()).action == "signing-key.retire"
        assert system.client.rotate_signing_key("once") == system.client.rotate_signing_key("once")
