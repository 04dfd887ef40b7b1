"""Parts of services, for tests that run them in their own process."""

import asyncio
import contextlib
import importlib
from pathlib import Path

from sqlalchemy import select

from skerry_chassis.database import Database
from skerry_chassis.migration import migrate
from skerry_chassis.tables import work

SCHEMAS = ("runs", "fleets", "offers", "metering", "gateway")


def revisions_of(schema):
    return Path(importlib.import_module(f"skerry_{schema}").__file__).with_name("migrations")


async def migrate_all(url):
    for schema in SCHEMAS:
        database = Database(url, schema)
        try:
            await migrate(database, revisions_of(schema))
        finally:
            await database.close()


async def queued(database, queue):
    """A work queue's payloads, by key."""
    rows = await database.execute(select(work.c.key, work.c.payload).where(work.c.queue == queue))
    return dict(rows)


@contextlib.asynccontextmanager
async def running(*coroutines):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(coroutine) for coroutine in coroutines]
        yield
        for task in tasks:
            task.cancel()
