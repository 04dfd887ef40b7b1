"""Ending the transactions of a replica that hangs, or whose machine has vanished.

PostgreSQL's own timeout for idle transactions misses a client that stops between preparing a
statement and running it, and that client's locks would hold up every replica for good.
"""

import asyncio
from typing import NoReturn

import structlog
from sqlalchemy import text

from skerry_chassis.database import Database
from skerry_chassis.outages import keep_running

log = structlog.get_logger()

ABANDONED_SECONDS = 7.0
LOOK_SECONDS = 2.0

_END = text("""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = current_setting('application_name')
        AND datname = current_database() AND usename = current_user
        AND xact_start IS NOT NULL AND wait_event_type = 'Client'
        AND state_change < now() - make_interval(secs => :seconds)
""")


async def end_abandoned_transactions(database: Database) -> NoReturn:
    own = database.separate_pool(connections=1)  # The others may all be waiting for the locks.

    async def watch() -> NoReturn:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            if ended := await own.execute(_END, {"seconds": ABANDONED_SECONDS}):
                log.warning("ended abandoned transactions", count=len(ended))

    await keep_running("looking for abandoned transactions", watch)
