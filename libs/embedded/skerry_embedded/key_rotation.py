"""Moving all that is stored to another encryption key, while the services run."""

import asyncio
import contextlib
import fcntl
import importlib
import os
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import TypeVar

import asyncpg
import grpc
from sqlalchemy import text

from skerry_chassis.database import Database
from skerry_chassis.key_file import KeyFile, format_keys, read_keys, successor
from skerry_chassis.resealing import Tally, reseal
from skerry_chassis.sealing import Sealer
from skerry_embedded import disk, health, postgres
from skerry_embedded.errors import ServerError
from skerry_embedded.layout import SERVICES, Home, short_path, socket_path
from skerry_embedded.state import Plan, State

# The parts that store anything encrypted, and their schemas.
SEALING_PARTS = {"runs": "runs", "fleets": "fleets", "agent-gateway": "gateway"}
MOST_PASSES = 10
PATIENCE_SECONDS = 60
POLL_SECONDS = 0.05
# For a value that has been sealed, and is on its way to PostgreSQL.
SETTLING_SECONDS = 1

_NOW = text("SELECT clock_timestamp()")
_OLDER_TRANSACTIONS = text("""
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND xact_start < :time
""")
_REVISION = text("SELECT version_num FROM alembic_version")

T = TypeVar("T")
Say = Callable[[str], None]


def keys_in(path: Path) -> list[bytes]:
    try:
        return read_keys(path)
    except OSError as error:
        raise ServerError(f"Cannot read the key file {path}: {error.strerror}.") from error
    except ValueError as error:
        raise ServerError(f"The key file is not usable: {error}.") from error


def rotate_home(home: Home, say: Say) -> int:
    """Returns how many values it rewrote. The file holds every key in use at every moment."""
    with _reaching(home) as (url, run_folder):
        keys = keys_in(home.encryption_key)
        _in_database(_check_revisions(url))  # Older services could not read a file of two keys.
        if len(keys) > 1:
            say("Finishing an earlier rotation first.")
            _move_to_first_key(home, url, run_folder, say)
        keys = [successor(keys[0]), keys[0]]
        disk.write_private(home.encryption_key, format_keys(keys), durable=True)
        return _move_to_first_key(home, url, run_folder, say)


def reseal_home(home: Home, say: Say) -> int:
    with _reaching(home) as (url, run_folder):
        _hear_from_services(run_folder)
        return reseal_database(url, home.encryption_key, say)


def reseal_database(url: str, key_file: Path, say: Say) -> int:
    """Return how many values it rewrote, once a whole pass finds none under another key."""
    keys_in(key_file)
    _in_database(_check_revisions(url))
    return _in_database(_reseal_all(url, Sealer(KeyFile(key_file)), say))


def _in_database(work: Coroutine[None, None, T]) -> T:
    try:
        return asyncio.run(work)
    except asyncpg.ClientConfigurationError as error:  # Its text may quote the password.
        raise ServerError("SKERRY_DATABASE_URL is not a PostgreSQL URL. Correct it.") from error
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        raise _unfinished(f"The database failed: {str(error) or 'it timed out'}.") from error


def _move_to_first_key(home: Home, url: str, run_folder: str, say: Say) -> int:
    keys = keys_in(home.encryption_key)
    _hear_from_services(run_folder)
    count = reseal_database(url, home.encryption_key, say)
    if keys_in(home.encryption_key) != keys:
        raise _unfinished(f"{home.encryption_key} was changed meanwhile.")
    disk.write_private(home.encryption_key, format_keys(keys[:1]), durable=True)
    return count


@contextlib.contextmanager
def _reaching(home: Home) -> Iterator[tuple[str, str]]:
    """The database's URL and the sockets' folder, for one rotation at a time."""
    state = State.load(home)
    if state is None or not state.ready or not state.supervisor.is_alive():
        raise ServerError(
            f"Skerry is not up in {home.root}. Run this on the server, after `skerry up --detach`."
        )
    home.check_owner()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, keys := os.open(home.keys, os.O_RDONLY))
        try:
            fcntl.flock(keys, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ServerError("Another rotation is under way. Wait for it to end.") from None
        if Plan.load(home).postgres_programs:
            url = postgres.database_url(stack.enter_context(short_path(home.database)))
        elif not (url := os.environ.get("SKERRY_DATABASE_URL", "")):
            raise ServerError("Set SKERRY_DATABASE_URL as it was set for `skerry up`.")
        yield url, stack.enter_context(short_path(home.run))


def _hear_from_services(run_folder: str) -> None:
    """One that is frozen may hold a value under the old key, and write it when it thaws."""
    for part in SEALING_PARTS:
        with grpc.insecure_channel(f"unix:{socket_path(part, run_folder)}") as channel:
            try:
                grpc.channel_ready_future(channel).result(PATIENCE_SECONDS)
                health.is_serving(channel, PATIENCE_SECONDS)
            except (grpc.RpcError, grpc.FutureTimeoutError):
                raise _unfinished(f"{part} does not answer; see `skerry status`.") from None


async def _reseal_all(url: str, sealer: Sealer, say: Say) -> int:
    async with contextlib.AsyncExitStack() as stack:
        databases = {}
        for part, schema in SEALING_PARTS.items():
            database = databases[SERVICES[part]] = Database(url, schema, connections=1)
            stack.push_async_callback(database.close)
        resealed = 0
        for number in range(MOST_PASSES):
            await _outwait_writers(database)
            tally = Tally()
            for package, its_database in databases.items():
                for column in importlib.import_module(f"{package}.sealed_columns").SEALED:
                    await reseal(its_database, sealer, column, tally)
            resealed += tally.resealed
            if tally.unreadable:
                tables = ", ".join(sorted(tally.unreadable_tables))
                raise _unfinished(
                    f"No key in the file opens {tally.unreadable:,} of the values in {tables}. "
                    "Add the key that sealed them, on a line of its own."
                )
            if number and not tally.outdated:
                return resealed
            if tally.resealed:
                say(f"Encrypted {tally.resealed:,} values again. Checking that none is left.")
    raise _unfinished("Values keep being written with an old key. Give every replica this file.")


async def _check_revisions(url: str) -> None:
    for part, schema in SEALING_PARTS.items():
        database = Database(url, schema, connections=1)
        try:
            await _check_revision(database, SERVICES[part])
        finally:
            await database.close()


async def _check_revision(database: Database, package: str) -> None:
    """Another version of Skerry may keep encrypted values where this one would not look."""
    revisions = Path(str(importlib.import_module(package).__file__)).with_name("migrations")
    known = max(path.name[:4] for path in revisions.glob("[0-9]*.py"))
    try:
        ((current,),) = await database.execute(_REVISION)
    except asyncpg.UndefinedTableError:
        message = f"The database has no {database.schema} schema. Check SKERRY_DATABASE_URL."
        raise ServerError(message) from None
    if current != known:
        raise _unfinished(
            f"The {database.schema} schema is at revision {current}, and this Skerry has {known}. "
            "Use the version that the services run."
        )


async def _outwait_writers(database: Database) -> None:
    ((now,),) = await database.execute(_NOW)
    deadline = asyncio.get_running_loop().time() + PATIENCE_SECONDS
    while (await database.execute(_OLDER_TRANSACTIONS, {"time": now}))[0][0]:
        if asyncio.get_running_loop().time() > deadline:
            raise _unfinished("A long transaction, such as a backup's, is open in the database.")
        await asyncio.sleep(POLL_SECONDS)
    await asyncio.sleep(SETTLING_SECONDS)


def _unfinished(cause: str) -> ServerError:
    return ServerError(f"{cause} Nothing is lost. Keep every key in the file, and run this again.")
