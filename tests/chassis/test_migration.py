import asyncio
import importlib

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from skerry_chassis import tables
from skerry_chassis.migration import migrate
from skerry_chassis.revisions import engine_for
from skerry_chassis.settings import StartupError
from tests.support.services import SCHEMAS, revisions_of
from tests.support.waiting import eventually


@pytest.mark.parametrize("schema", SCHEMAS)
async def test_the_migrations_make_the_tables_that_the_code_expects(open_database, schema):
    database = await open_database(schema)
    importlib.import_module(f"skerry_{schema}.__main__")  # So that every table is defined.
    own = [] if schema == "offers" else [importlib.import_module(f"skerry_{schema}.tables")]
    expected = [module.metadata for module in (*own, tables)]

    async with engine_for(database).connect() as connection:
        differences = await connection.run_sync(
            lambda sync: compare_metadata(MigrationContext.configure(sync), expected)
        )

    assert differences == []


async def test_replicas_that_start_together_migrate_once(open_database):
    replicas = [await open_database("runs", migrated=False) for _ in range(3)]

    await asyncio.gather(*(migrate(replica, revisions_of("runs")) for replica in replicas))

    assert len(await replicas[0].execute(text("SELECT * FROM alembic_version"))) == 1


async def test_a_later_revision_is_applied_on_top_and_older_code_refuses_it(
    open_database, tmp_path
):
    database = await open_database("runs", migrated=False)
    header = "from alembic import op\nrevision, down_revision = {!r}, {!r}\n"
    step = "def upgrade(): op.execute({!r})\n"
    first, second = tmp_path / "0001_a.py", tmp_path / "0002_b.py"
    first.write_text(header.format("0001", None) + step.format("CREATE TABLE t AS SELECT 7 AS a"))
    await migrate(database, tmp_path)
    second.write_text(header.format("0002", "0001") + step.format("ALTER TABLE t ADD b int"))

    await migrate(database, tmp_path)

    assert await database.execute(text("SELECT * FROM t")) == [[7, None]]
    second.unlink()
    with pytest.raises(StartupError, match="newer Skerry"):
        await migrate(database, tmp_path)


async def test_older_code_that_waited_for_a_newer_replicas_migration_refuses_it(open_database):
    database = await open_database("runs", migrated=False)
    async with database.transaction() as newer:
        await newer.execute(text("SELECT pg_advisory_xact_lock(hashtext('skerry:runs'))"))
        older = asyncio.create_task(migrate(database, revisions_of("runs")))
        await eventually(lambda: database.execute(text("SELECT 1 FROM pg_locks WHERE NOT granted")))
        await newer.execute(text("CREATE SCHEMA runs"))
        await newer.execute(text("CREATE TABLE alembic_version AS SELECT '9999' AS version_num"))

    with pytest.raises(StartupError, match="at revision 9999"):
        await older
