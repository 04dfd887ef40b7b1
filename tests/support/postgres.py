"""A throwaway real PostgreSQL, started the way `skerry up` starts its own."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree

from skerry_embedded import postgres
from skerry_embedded.packages import POSTGRESQL, ensure_installed


@dataclass(frozen=True)
class RunningPostgres:
    socket_folder: str

    def url(self, database: str = "postgres") -> str:
        """An asyncpg DSN for a superuser, good in this process and its children."""
        return postgres.database_url(self.socket_folder, database)


@contextmanager
def running_postgres(folder: Path, keep: bool = False) -> Iterator[RunningPostgres]:
    """With `keep`, its data stays in `folder/postgres` afterwards."""
    programs = ensure_installed(POSTGRESQL)
    folder.mkdir(parents=True, exist_ok=True)
    data, log_path = folder / "postgres", folder / "postgres.log"
    postgres.create(programs, data)
    with ExitStack() as cleanup:
        if not keep:
            cleanup.callback(rmtree, data)
        cleanup.callback(postgres.end_remains, data)
        descriptor = os.open(data, os.O_PATH)
        cleanup.callback(os.close, descriptor)
        with log_path.open("ab") as log:
            server = postgres.start(programs, data, log)
        cleanup.callback(server.wait)
        cleanup.callback(server.send_signal, postgres.FAST_SHUTDOWN)
        _wait_until_ready(server, log_path)
        # A short path to the socket, however deep the folder is.
        yield RunningPostgres(f"/proc/{os.getpid()}/fd/{descriptor}")


def _wait_until_ready(server: subprocess.Popen[bytes], log_path: Path) -> None:
    deadline = time.monotonic() + 60
    lock = log_path.with_name("postgres") / "postmaster.pid"
    while not (lock.exists() and "ready" in lock.read_text().split()):
        if server.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"PostgreSQL did not start:\n{log_path.read_text()}")
        time.sleep(0.01)
