"""Bringing a service's schema up to date when it starts.

A service's revisions are the files `NNNN_what.py` in its `migrations` folder, with `NNNN` as the
revision's ID.
"""

from pathlib import Path

import asyncpg
from sqlalchemy import text

from skerry_chassis.database import Database
from skerry_chassis.settings import StartupError


async def migrate(database: Database, revisions: Path) -> None:
    known = sorted(path.name[:4] for path in revisions.glob("[0-9]*.py"))

    def check(revision: str) -> None:
        if revision not in known:
            raise StartupError(
                f"The {database.schema} schema is at revision {revision}, and this Skerry knows "
                f"only up to {known[-1]}. Install the newer Skerry that wrote it."
            )

    try:
        ((current,),) = await database.execute(text("SELECT version_num FROM alembic_version"))
        check(current)
    except asyncpg.UndefinedTableError:
        current = None
    if current != known[-1]:
        # Alembic is slow to import and large, so a start with nothing to do goes without it.
        from skerry_chassis.revisions import upgrade

        await upgrade(database, revisions, check)
