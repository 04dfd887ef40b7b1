"""A server is backed up at work, goes on for a while, and is then restored into a new home."""

import asyncio
import hashlib
import json
import os
import shutil
import signal
import subprocess
import tracemalloc
import zipfile
from datetime import UTC, datetime
from types import SimpleNamespace

import asyncpg
import pytest

from skerry import AuthenticationError, Client
from skerry.runs.v1 import runs_pb2 as api
from skerry_chassis.database import Database
from skerry_chassis.migration import migrate
from skerry_embedded import packages
from skerry_embedded.backup import archive, dumps, saving
from skerry_embedded.backup.contents import find_contents
from skerry_embedded.backup.restoring import restore
from skerry_embedded.errors import ServerError
from skerry_embedded.keys import ensure_keys
from skerry_embedded.layout import Home
from tests.embedded.homes import SKERRY, Server
from tests.support.jobs import gate, whole_host
from tests.support.postgres import running_postgres
from tests.support.provider import EXAMPLE
from tests.support.services import SCHEMAS, revisions_of
from tests.support.system import PRICED, System, last_attempt, task
from tests.support.waiting import until

pytestmark = pytest.mark.journeys

CONFIG = PRICED + "backends: [{name: lab, type: catalog, catalog: prices/lab.csv}]\n"
SECRET = "correct horse"


def absent(home):
    """A System whose home is not there yet."""
    system = System(home)
    shutil.rmtree(home)
    return system


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backup")
    story = SimpleNamespace(file=folder / "skerry.backup", starts=folder / "starts")
    old = story.old = System(folder / "old", CONFIG)
    (old.home / "prices").mkdir()
    shutil.copy(EXAMPLE / "catalog.csv", old.home / "prices/lab.csv")
    (old.home / "provider_module.py").touch()
    with old:
        old.client.set_secret("WORDS", SECRET)
        story.done = old.run(task("seq 50000", "printf '\\377\\0'"))
        story.log = old.log(story.done)
        story.revoked = old.client.create_token()
        host, go = whole_host(old), folder / "go"
        story.running = old.start(
            task(f"echo running >> {story.starts}", "echo begun", gate(go), resources=host)
        )
        story.queued = old.client.apply_run(task(f"echo queued >> {story.starts}", resources=host))
        until(lambda: old.log(story.running))

        story.said = old.skerry("backup", story.file)
        story.backed_up_by = datetime.now(UTC)

        go.touch()
        assert old.finish(story.queued).status == api.RUN_STATUS_DONE
        old.client.revoke_token(story.revoked.record.id)
        story.later = old.client.create_token()
        story.new = absent(folder / "deep/new")
        story.told = story.new.skerry("restore", story.file)
    return story


@pytest.fixture(scope="module")
def new(story):
    with story.new as new:
        yield new
        assert new.logged_errors() == []


@pytest.fixture
def home(tmp_path, monkeypatch):
    """One that is not there yet, for restoring in this process."""
    monkeypatch.delenv("SKERRY_DATABASE_URL", raising=False)
    return Home(tmp_path / "homes/home")


@pytest.fixture
def stopped(story, monkeypatch):
    monkeypatch.delenv("SKERRY_DATABASE_URL", raising=False)
    return Home(story.old.home)


def test_the_restored_server_has_the_same_runs_logs_secrets_and_costs(story, new):
    with Client(new.address, story.old.token) as client:
        assert (
            until(lambda: (run := client.get_run(story.done.name)).cost_usd and run) == story.done
        )
        names = {run.name for run in client.list_runs()}
        report = {one.key: one.cost_usd for one in client.get_cost_report().groups}
    assert names >= {story.done.name, story.running.name, story.queued.name}
    assert new.log(story.done) == story.log and story.log.endswith(b"50000\n\xff\0")
    assert float(story.done.cost_usd) > 0 and story.done.cost_usd in report.values()

    reader = new.run(task('printf %s "$WORDS" | sha256sum', env={"WORDS": "${{ secrets.WORDS }}"}))

    assert new.log(reader).split()[0].decode() == hashlib.sha256(SECRET.encode()).hexdigest()
    assert (new.home / "config.yml").read_text() == CONFIG
    assert until(lambda: new.client.list_offers().total_offers)


def test_runs_that_were_active_end_and_none_runs_twice(story, new):
    running, queued = new.finish(story.running), new.finish(story.queued, priced=False)

    for run in (running, queued):
        assert run.status == api.RUN_STATUS_FAILED
        assert last_attempt(run).reason == api.ATTEMPT_REASON_INTERRUPTED
        assert "restored from a backup" in run.message
        assert run.name in story.told.stdout.decode()
    assert new.log(running) == b"begun\n"
    # It is not charged for the time that the backup lay on a shelf.
    assert last_attempt(running).end_time.ToDatetime(UTC) <= story.backed_up_by
    assert new.run(task("true", resources=whole_host(new))).status == api.RUN_STATUS_DONE
    assert story.starts.read_text() == "running\nqueued\n"
    until(lambda: not new.client.verify_costs().differences, "a sound ledger")


def test_tokens_are_as_they_were_and_the_restore_says_so(story, new):
    with Client(new.address, story.revoked.token) as client:
        assert client.get_current_user().name == "admin"
    with Client(new.address, story.later.token) as client, pytest.raises(AuthenticationError):
        client.get_current_user()
    assert b"Revoke again what was revoked" in story.told.stdout
    assert f"{story.old.home}, which this backup is of, is still up" in story.told.stderr.decode()


def test_what_was_left_out_is_named_at_the_backup_and_at_the_restore(story):
    for done in (story.said, story.told):
        assert b"not in the backup: provider_module.py" in done.stderr


def test_the_file_and_the_keys_are_private(story):
    assert b"holds the server's keys" in story.said.stderr
    for path in (story.file, story.new.home / "keys", *(story.new.home / "keys").iterdir()):
        assert path.stat().st_mode & 0o077 == 0
    assert not list(story.file.parent.glob(".*"))


def test_a_stopped_server_is_backed_up_and_no_file_is_replaced_unasked(story, home, tmp_path):
    server, file = Server(story.old.home), tmp_path / "down.backup"
    file.write_text("mine")

    assert "add --force" in server.fail("backup", str(file))
    assert file.read_text() == "mine"
    server.succeed("backup", str(file), "--force")

    assert server.processes() == []
    assert restore(home, file, keep_queued=False).settled.runs.running == []
    assert query(home, "SELECT status FROM runs.runs") == [("done",)] * 3


def test_queued_runs_can_be_kept(story, home):
    restore(home, story.file, keep_queued=True)

    assert query(home, f"SELECT status FROM runs.runs WHERE id = '{story.queued.id}'") == [
        ("queued",)
    ]


def query(home, statement):
    programs = packages.ensure_installed(packages.POSTGRESQL)
    with dumps.serving(programs, home.database, home.log("postgres")):
        return System.sql(SimpleNamespace(home=home.root), statement)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("nowhere/file", "Cannot write"),
        (".", "not a plain file"),
        ("keys/copy", "the server's own files"),
    ],
)
def test_a_bad_target_is_refused(stopped, target, words):
    with pytest.raises(ServerError, match=words):
        saving.save(stopped, stopped.root / target, overwrite=True)


def test_a_home_with_no_embedded_database_is_refused(story, tmp_path):
    server, file = Server(tmp_path / "home"), str(tmp_path / "file")
    url = {"SKERRY_DATABASE_URL": "postgresql://unused"}

    assert "nothing to back up" in server.fail("backup", file)
    assert "pg_dump" in Server(story.old.home).fail("backup", file, **url)
    assert "Unset it" in server.fail("restore", str(story.file), **url)
    assert list(tmp_path.iterdir()) == []

    (server.home / "postgres").mkdir(parents=True)
    (server.home / "run").mkdir()
    plan = json.loads((story.old.home / "run/plan.json").read_text())
    (server.home / "run/plan.json").write_text(json.dumps(plan | {"postgres_programs": None}))
    assert "last started with SKERRY_DATABASE_URL" in server.fail("backup", file)


@pytest.mark.parametrize("rotations", [1, saving.TRIES])
def test_keys_that_change_during_a_backup_are_never_saved_stale(
    stopped, tmp_path, monkeypatch, rotations
):
    key, file, dump = stopped.keys / "rotated", tmp_path / "file", dumps.dump
    versions = iter(range(rotations))

    def rotate_and_dump(*arguments):
        if (version := next(versions, None)) is not None:
            key.write_text(str(version))
        return dump(*arguments)

    monkeypatch.setattr(dumps, "dump", rotate_and_dump)
    key.write_text("first")
    try:
        if rotations == saving.TRIES:
            with pytest.raises(ServerError, match="keys changed"):
                saving.save(stopped, file, overwrite=False)
            assert list(tmp_path.iterdir()) == []
        else:
            saving.save(stopped, file, overwrite=False)
            assert zipfile.ZipFile(file).read("home/keys/rotated") == key.read_bytes() == b"0"
    finally:
        key.unlink()


def test_the_files_that_the_config_names_are_carried_and_the_rest_is_told(tmp_path):
    home = Home(tmp_path / "home")
    carried = ["bin/provider", "key one.json", "lab.csv", "lab.ini"]
    for name in [*carried, "bin/module.py", "notes.txt", "../outside.csv", "logs/runs.log"]:
        (home.root / name).parent.mkdir(parents=True, exist_ok=True)
        (home.root / name).touch()
    home.config.write_text(f"""
        backends:
        - {{type: command, command: ./bin/provider --file=lab.ini logs/runs.log, catalog: lab.csv}}
        - {{type: gcp, credentials_file: {home.root}/key one.json, catalog: ../outside.csv}}
    """)

    contents = find_contents(home, tmp_path / "file")

    assert contents.files == sorted([*carried, "config.yml"])
    assert contents.warnings == [
        f"Outside the home, and not in the backup: {tmp_path}/outside.csv.",
        "Not named in config.yml, and not in the backup: bin/module.py, notes.txt.",
    ]


def repacked(source, change):
    """The backup with other members, and checksums that match."""

    def make(target):
        with archive.open_backup(source) as backup:
            members = {name: b"".join(backup.read(name)) for name in backup.members}
        with zipfile.ZipFile(target, "w") as packed:
            writer = archive.Writer(packed)
            for name, content in (members | change).items():
                if content is not None:
                    writer.add(name, [content])
            writer.finish(backup.origin)

    return make


def altered(source, change):
    """The backup with other members, and its old checksums."""

    def make(target):
        with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as packed:
            for name, content in ({one: old.read(one) for one in old.namelist()} | change).items():
                packed.writestr(name, content)

    return make


def rewritten(source, change):
    return lambda target: target.write_bytes(change(source.read_bytes()))


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


BAD_FILES = {
    "empty": (rewritten, lambda _: b"", "is empty"),
    "half": (rewritten, lambda data: data[: len(data) // 2], "cut short"),
    "last byte": (rewritten, lambda data: data[:-1], "cut short"),
    "one bit": (rewritten, lambda data: flipped(data, 5000), "damaged"),
    "text": (rewritten, lambda _: b"type: task\n" * 9, "not a backup"),
    "dump": (rewritten, lambda _: b"PGDMP\1", "pg_restore"),
    "newer": (altered, {archive.MARK: "2\n"}, "format 2.*newer Skerry"),
    "edited": (altered, {"home/config.yml": ""}, "checksum of 'home/config.yml'"),
    "added": (altered, {"home/more": ""}, "its manifest lists"),
    "manifest": (altered, {archive.MANIFEST: "[]"}, "damaged"),
    "no key": (repacked, {"home/keys/encryption-key": None}, "lacks"),
    "climbs": (repacked, {"home/../../escaped": b""}, "no backup holds"),
    "absolute": (repacked, {"home//escaped": b""}, "no backup holds"),
    "in postgres": (repacked, {"home/postgres/postgresql.auto.conf": b""}, "no backup holds"),
    "bad dump": (repacked, {archive.DATABASE: b"PGDMP" * 10**5}, "pg_restore failed"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_refused_and_leaves_nothing(story, home, tmp_path, kind):
    maker, change, words = BAD_FILES[kind]
    maker(story.file, change)(file := tmp_path / "file")

    with pytest.raises(ServerError, match=words):
        restore(home, file, keep_queued=False)

    assert list(tmp_path.iterdir()) == [file]


def test_a_home_that_is_not_empty_is_refused(story):
    before = sorted(story.old.home.iterdir())

    assert "is not empty" in Server(story.old.home).fail("restore", str(story.file))

    assert sorted(story.old.home.iterdir()) == before


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_restore_that_is_ended_can_be_repeated(story, home, number):
    server = Server(home.root)
    with subprocess.Popen([*SKERRY, "restore", story.file], env=server.environment) as process:
        until((home.restoring / "postgres/postmaster.pid").exists)
        process.send_signal(number)
    try:
        assert not home.database.exists()
        assert number == signal.SIGKILL or not home.root.exists()
    finally:
        server.succeed("restore", str(story.file))

    assert not home.restoring.exists()
    until(lambda: server.processes() == [], "the first one's PostgreSQL to be gone")


def home_made_by(folder, *statements, oldest=False):
    """A home whose database no server has used."""

    async def fill(url):
        for schema in SCHEMAS:
            revisions = revisions_of(schema)
            if oldest:
                (first,) = revisions.glob("0001*")
                (revisions := folder.parent / schema).mkdir()
                shutil.copy(first, revisions)
            await migrate(database := Database(url, schema), revisions)
            await database.close()
        connection = await asyncpg.connect(url)
        await connection.execute(";".join(statements))
        await connection.close()

    (home := Home(folder)).create()
    ensure_keys(home, has_data=False)
    with running_postgres(folder) as postgres:
        asyncio.run(fill(postgres.url()))
        saving.save(home, file := folder.parent / "file", overwrite=False)
    return file


def test_an_older_schema_is_migrated_and_a_large_table_is_streamed(home, tmp_path):
    noise = "SELECT uuid_send(gen_random_uuid()) FROM generate_series(1, 1e6)"
    file = home_made_by(tmp_path / "old", f"CREATE TABLE runs.noise AS {noise}", oldest=True)
    tracemalloc.start()
    try:
        with archive.open_backup(file) as backup:
            backup.verify()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    restore(home, file, keep_queued=False)

    assert peak < os.path.getsize(file) / 3
    newest = max(revisions_of("runs").glob("[0-9]*.py")).name[:4]
    both = "SELECT version_num, (SELECT count(*) FROM runs.noise) FROM runs.alembic_version"
    assert query(home, both) == [(newest, 10**6)]


def test_a_newer_schema_is_refused_and_leaves_nothing(home, tmp_path):
    file = home_made_by(
        tmp_path / "old", "UPDATE metering.alembic_version SET version_num = '9999'"
    )

    with pytest.raises(ServerError, match="newer Skerry"):
        restore(home, file, keep_queued=False)

    assert not home.root.parent.exists()


def test_a_dump_that_was_restored_by_hand_is_readied(story, tmp_path):
    server, programs = Server(tmp_path / "home"), packages.ensure_installed(packages.POSTGRESQL)
    command = ("restore", "--external", story.backed_up_by.isoformat())
    with running_postgres(tmp_path) as postgres:
        url = {"SKERRY_DATABASE_URL": postgres.url()}
        assert "Run pg_restore first" in server.fail(*command, **url)
        dump = zipfile.ZipFile(story.file).read(archive.DATABASE)
        subprocess.run([programs / "pg_restore", "-d", postgres.url()], input=dump, check=True)
        with asyncio.Runner() as runner:
            service = runner.run(Database(postgres.url(), "runs").connect())
            assert "Stop them all first" in server.fail(*command, **url)
            runner.run(service.close())

        def readied():
            result = server.run(*command, **url)
            return result.returncode == 0 and result.stdout

        assert story.queued.name in until(readied)
        status = f"SELECT status FROM runs.runs WHERE id = '{story.queued.id}'"
        assert System.sql(SimpleNamespace(home=tmp_path), status) == [("stopping",)]
