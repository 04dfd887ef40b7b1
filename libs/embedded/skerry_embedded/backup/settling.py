"""Readying a restored database for a world that has moved on since its backup."""

import asyncio
import os
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import datetime
from importlib.resources import files
from pathlib import Path

from sqlalchemy import text

from skerry_chassis.database import Database
from skerry_chassis.migration import migrate
from skerry_chassis.settings import StartupError
from skerry_embedded import external_database
from skerry_embedded.errors import ServerError
from skerry_embedded.layout import SERVICES
from skerry_fleets import census, doubts
from skerry_runs import aftermath

_SERVICES_CONNECTED = """
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name LIKE 'skerry-%'
        AND pid <> pg_backend_pid()
"""


@dataclass(frozen=True)
class Settled:
    runs: aftermath.ActiveRuns
    hosts: census.RemoteHosts


def settle(url: str, backup_time: datetime, *, keep_queued: bool) -> Settled:
    """No service may be running."""
    try:
        return asyncio.run(_settle(url, backup_time, keep_queued=keep_queued))
    except StartupError as error:
        raise ServerError(str(error)) from error


def settle_external(backup_time: datetime, *, keep_queued: bool) -> Settled:
    if not (url := os.environ.get("SKERRY_DATABASE_URL")):
        raise ServerError("Set SKERRY_DATABASE_URL to the database that you have restored.")
    if not external_database.has_data(url):
        raise ServerError(
            "The database in SKERRY_DATABASE_URL holds nothing of Skerry's. Run pg_restore first."
        )
    if asyncio.run(_is_in_use(url)):
        raise ServerError(
            "Skerry's services are connected to the database in SKERRY_DATABASE_URL, and this "
            "would interrupt their queued runs. Stop them all first."
        )
    return settle(url, backup_time, keep_queued=keep_queued)


async def _is_in_use(url: str) -> bool:
    database = Database(url, "public")
    try:
        ((count,),) = await database.execute(text(_SERVICES_CONNECTED))
        return bool(count)
    finally:
        await database.close()


async def _settle(url: str, backup_time: datetime, *, keep_queued: bool) -> Settled:
    async with AsyncExitStack() as stack:
        schemas = {}
        for package in SERVICES.values():
            name = package.removeprefix("skerry_")
            schemas[name] = Database(url, name)
            stack.push_async_callback(schemas[name].close)
            await migrate(schemas[name], Path(str(files(package)), "migrations"))
        fleets, runs = schemas["fleets"], schemas["runs"]
        active = await aftermath.active_runs(runs)
        placed = await doubts.doubt_the_held(fleets, backup_time)
        await aftermath.interrupt_unbegun(runs, placed if keep_queued else None)
        if not keep_queued:
            await doubts.withdraw_the_waiting(fleets)
        return Settled(active, await census.remote_hosts(fleets))
