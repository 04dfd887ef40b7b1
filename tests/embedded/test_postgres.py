import asyncio
import os
import signal
from contextlib import suppress

import asyncpg
import psutil

from skerry_embedded import postgres
from skerry_embedded.packages import POSTGRESQL, ensure_installed
from tests.embedded.homes import is_gone, until
from tests.support.postgres import running_postgres


def query(url: str, statement: str):
    async def ask():
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetchval(statement)
        finally:
            await connection.close()

    return asyncio.run(ask())


def test_an_interrupted_initdb_is_redone_and_the_server_is_durable_and_private(tmp_path):
    (tmp_path / "postgres.new").mkdir()
    (tmp_path / "postgres.new" / "PG_VERSION").write_text("17")
    with running_postgres(tmp_path) as database:
        assert query(database.url(), "SHOW fsync") == "on"
        assert query(database.url(), "SHOW default_toast_compression") == "lz4"
        assert query(database.url(), "SHOW listen_addresses") == ""
        assert (tmp_path / "postgres").stat().st_mode & 0o077 == 0
        assert (tmp_path / "postgres").stat().st_uid != 0


def test_a_killed_servers_stuck_backend_is_gone_before_the_next_starts(tmp_path):
    data = tmp_path / "postgres"
    with running_postgres(tmp_path) as database:
        query(database.url(), "CREATE TABLE kept AS SELECT 7 AS value")
        postmaster = psutil.Process(int((data / "postmaster.pid").read_text().split()[0]))
        (backend,) = [child for child in postmaster.children() if is_checkpointer(child)]
        backend.suspend()
        # It stays a zombie, whose pid in postmaster.pid would stop a new server.
        os.kill(postmaster.pid, signal.SIGKILL)
        until(lambda: is_gone(postmaster.pid))

        def kept_value():
            with suppress(OSError, asyncpg.CannotConnectNowError):
                return query(database.url(), "SELECT value FROM kept")

        with (tmp_path / "again.log").open("ab") as log:
            successor = postgres.start(ensure_installed(POSTGRESQL), data, log)
        try:
            assert is_gone(backend.pid)
            assert until(kept_value) == 7
        finally:
            successor.send_signal(postgres.FAST_SHUTDOWN)
            successor.wait()


def is_checkpointer(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return "checkpointer" in " ".join(process.cmdline())
    return False
