"""Bringing a service's schema up to date when it starts.

A service's revisions are the files `NNNN_what.py` in its `migrations` folder, with `NNNN` as the
revision's ID.
"""

from pathlib import Path

from sqlalchemy import Connection, func, select, text
from sqlalchemy.schema import CreateSchema

from skerry_chassis.database import Database
from skerry_chassis.settings import StartupError


async def migrate(database: Database, revisions: Path) -> None:
    known = sorted(path.name[:4] for path in revisions.glob("[0-9]*.py"))
    async with database.engine.begin() as connection:
        # Replicas that start together take turns.
        lock = func.pg_advisory_xact_lock(func.hashtext(f"skerry:{database.schema}"))
        await connection.execute(select(lock))
        current = await connection.run_sync(_current_revision)
        if current == known[-1]:
            return
        if current is not None and current not in known:
            raise StartupError(
                f"The {database.schema} schema is at revision {current}, and this Skerry knows "
                f"only up to {known[-1]}. Install the newer Skerry that wrote it."
            )
        await connection.execute(CreateSchema(database.schema, if_not_exists=True))
        await connection.run_sync(_upgrade, revisions)


def _current_revision(connection: Connection) -> str | None:
    if connection.scalar(text("SELECT to_regclass('alembic_version')")) is None:
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _upgrade(connection: Connection, revisions: Path) -> None:
    # Alembic takes 8 MB and 0.15 s to import, so a start with nothing to do goes without it.
    from alembic.config import Config
    from alembic.runtime.environment import EnvironmentContext
    from alembic.runtime.migration import MigrationStep
    from alembic.script import ScriptDirectory

    scripts = ScriptDirectory(revisions, version_locations=[revisions])

    def steps(current: tuple[str, ...], _context: object) -> list[MigrationStep]:
        pending = reversed(list(scripts.iterate_revisions("head", current or "base")))
        return [MigrationStep.upgrade_from_script(scripts.revision_map, one) for one in pending]

    with EnvironmentContext(Config(), scripts, fn=steps) as environment:
        environment.configure(connection=connection)
        environment.run_migrations()
