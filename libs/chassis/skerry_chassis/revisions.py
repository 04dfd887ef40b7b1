"""Running Alembic, and steps for services' revisions. A released step never changes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from alembic import op
from alembic.config import Config
from alembic.runtime.environment import EnvironmentContext
from alembic.runtime.migration import MigrationStep
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, NullPool, func, select
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.schema import CreateSchema

from skerry_chassis.database import Database

# A step may rewrite a large table, and other replicas wait for it.
STEP_SECONDS = 3600


def engine_for(database: Database) -> AsyncEngine:
    connect = partial(database.connect, STEP_SECONDS)
    return create_async_engine("postgresql+asyncpg://", async_creator=connect, poolclass=NullPool)


async def upgrade(database: Database, revisions: Path, check: Callable[[str], None]) -> None:
    """`check` is given the revision that is found once it is this replica's turn."""
    async with engine_for(database).begin() as connection:
        # Replicas that start together take turns.
        lock = func.pg_advisory_xact_lock(func.hashtext(f"skerry:{database.schema}"))
        await connection.execute(select(lock))
        await connection.execute(CreateSchema(database.schema, if_not_exists=True))
        await connection.run_sync(_run_pending, revisions, check)


def _run_pending(connection: Connection, revisions: Path, check: Callable[[str], None]) -> None:
    scripts = ScriptDirectory(revisions, version_locations=[revisions])

    def steps(current: tuple[str, ...], _context: object) -> list[MigrationStep]:
        for revision in current:
            check(revision)
        pending = reversed(list(scripts.iterate_revisions("head", current or "base")))
        return [MigrationStep.upgrade_from_script(scripts.revision_map, one) for one in pending]

    with EnvironmentContext(Config(), scripts, fn=steps) as environment:
        environment.configure(connection=connection)
        environment.run_migrations()


def execute_script(script: str) -> None:
    for statement in script.split(";"):
        if statement.strip():
            op.execute(statement)


def create_chassis_tables() -> None:
    execute_script("""
        CREATE TABLE work (
            queue text,
            key text,
            due_at timestamptz NOT NULL,
            wakes bigint NOT NULL,
            failures integer NOT NULL,
            lease_token uuid,
            payload bytea,
            PRIMARY KEY (queue, key)
        );
        CREATE INDEX work_due ON work (queue, due_at);
        CREATE TABLE last_policy (singleton boolean PRIMARY KEY, policy bytea NOT NULL);
    """)


def collate_due_index() -> None:
    execute_script("""
        DROP INDEX work_due;
        CREATE INDEX work_due ON work (queue COLLATE "C", due_at);
    """)
