"""Checks the PostgreSQL server that an operator names in SKERRY_DATABASE_URL."""

import asyncio

import asyncpg

from skerry_embedded.errors import ServerError

_HAS_DATA = "SELECT count(*) > 0 FROM pg_namespace WHERE nspname IN ('runs', 'gateway')"


def has_data(url: str) -> bool:
    """Return whether Skerry has used the database before. Raises ServerError if it cannot."""
    try:
        return asyncio.run(_ask(url))
    except ValueError as error:  # Its text may quote the password.
        raise ServerError(
            "SKERRY_DATABASE_URL is not a PostgreSQL URL. "
            "Write it like postgresql://user:password@host:5432/database."
        ) from error
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        raise ServerError(
            f"Cannot connect to the database in SKERRY_DATABASE_URL: {str(error) or 'timed out'}. "
            "Correct it, or unset it to let Skerry run its own PostgreSQL."
        ) from error


async def _ask(url: str) -> bool:
    connection = await asyncpg.connect(url, timeout=10, command_timeout=10)
    try:
        return bool(await connection.fetchval(_HAS_DATA))
    finally:
        await connection.close()
