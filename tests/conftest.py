import asyncio
import os
import signal
import time
from datetime import UTC, datetime

import asyncpg
import pytest
from hypothesis import HealthCheck, settings

from skerry_chassis.database import Database
from tests.clouds.aws import moto  # noqa: F401
from tests.support.docker import docker  # noqa: F401
from tests.support.months import seconds_to_wait
from tests.support.postgres import running_postgres
from tests.support.services import migrate_all
from tests.support.system import System, unique_name

# Where the long files are. They go first, so that no worker ends on one while the others idle.
SLOW = ("access", "replicas", "faults", "soak", "docs", "e2e", "operations", "embedded")

# The same examples every time, and no limit on how long one takes.
settings.register_profile(
    "skerry", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("skerry")

# Or an SDK that finds no credentials would ask this machine's metadata address for some.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}

# Starting PostgreSQL as another user forks, and gRPC's threads could abort the child before exec.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

# Or each of the thousands of commands that tests run would compile Skerry anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A shell's `&` starts us with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def system(tmp_path_factory):
    """One running Skerry for the tests that leave it as it was, and do not need it empty."""
    with System(tmp_path_factory.mktemp("home")) as system:
        yield system
        assert system.logged_errors() == []


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with running_postgres(tmp_path_factory.mktemp("postgres")) as postgres:
        yield postgres


@pytest.fixture(scope="session")
def migrated_database(postgres):
    """The name of one to copy."""

    async def make():
        admin = await asyncpg.connect(postgres.url())
        # Nothing crashes this server, and each DROP DATABASE would wait for the disk.
        await admin.execute("ALTER SYSTEM SET fsync = off")
        await admin.execute("SELECT pg_reload_conf()")
        await admin.execute("CREATE DATABASE migrated")
        await admin.close()
        await migrate_all(postgres.url("migrated"))

    asyncio.run(make())
    return "migrated"


@pytest.fixture
async def open_database(postgres, migrated_database):
    """Opens a service's migrated schema in a database that is this test's own."""
    name = unique_name("test")
    admin = await asyncpg.connect(postgres.url())
    await admin.execute(f'CREATE DATABASE "{name}" TEMPLATE {migrated_database} STRATEGY FILE_COPY')
    opened = []

    async def open_(schema, migrated=True):
        opened.append(database := Database(postgres.url(name), schema))
        if not migrated:
            connection = await database.connect()
            await connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
            await connection.close()
        return database

    yield open_
    for database in opened:
        await database.close()
    await admin.execute(f'DROP DATABASE "{name}" WITH (FORCE)')
    await admin.close()


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    is_whole_suite = session.config.getoption("numprocesses")
    if is_whole_suite and (seconds := seconds_to_wait(datetime.now(UTC))):
        print(f"Waiting {seconds:.0f} s for the month to end: it resets budgets.", flush=True)
        time.sleep(seconds)


def pytest_collection_modifyitems(items):
    def turn(item):
        folder = item.path.parent.name
        return SLOW.index(folder) if folder in SLOW else len(SLOW)

    items.sort(key=turn)
    for item in items:
        # A worker takes a whole file, or all that need `team`, so that fixtures start once.
        group = "team" if "team" in item.fixturenames else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs all that the tests need, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[-1]}"
    return report
