import os
import signal

import asyncpg
import pytest
from hypothesis import HealthCheck, settings

from skerry_chassis.database import Database
from skerry_chassis.migration import migrate
from tests.clouds.aws import moto  # noqa: F401
from tests.support.docker import docker  # noqa: F401
from tests.support.postgres import running_postgres
from tests.support.services import revisions_of
from tests.support.system import System, unique_name

# The same examples every time, and no limit on how long one takes.
settings.register_profile(
    "skerry", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("skerry")

# Or an SDK that finds no credentials would ask this machine's metadata address for some.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}

# A shell's `&` starts us with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def system(tmp_path_factory):
    """One running Skerry for the tests that neither break it nor need it empty."""
    with System(tmp_path_factory.mktemp("home")) as system:
        yield system
        assert system.logged_errors() == []


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with running_postgres(tmp_path_factory.mktemp("postgres")) as postgres:
        yield postgres


@pytest.fixture
async def open_database(postgres):
    """Opens a service's migrated schema in a database that is this test's own."""
    name = unique_name("test")
    admin = await asyncpg.connect(postgres.url())
    await admin.execute(f'CREATE DATABASE "{name}"')
    opened = []

    async def open_(schema, migrated=True):
        opened.append(Database(postgres.url(name), schema))
        database = opened[-1]
        if migrated:
            await migrate(database, revisions_of(schema))
        return database

    yield open_
    for database in opened:
        await database.close()
    await admin.execute(f'DROP DATABASE "{name}" WITH (FORCE)')
    await admin.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs all that the tests need, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[-1]}"
    return report
