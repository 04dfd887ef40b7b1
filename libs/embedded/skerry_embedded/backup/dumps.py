"""Running pg_dump and pg_restore against the embedded PostgreSQL."""

import os
import subprocess
import tempfile
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from skerry_embedded import logs, postgres
from skerry_embedded.backup.archive import pieces
from skerry_embedded.errors import ServerError

# Long enough for recovery after a crash.
START_SECONDS = 120
_CONNECTION = f"--dbname={postgres.database_url(postgres.HERE)}&connect_timeout=30"
_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}


def accepts(programs: Path, data: Path) -> bool:
    command = [str(programs / "pg_isready"), "--quiet", _CONNECTION]
    return subprocess.run(command, cwd=data, env=_ENVIRONMENT).returncode == 0


@contextmanager
def serving(programs: Path, data: Path, log_path: Path) -> Iterator[None]:
    """Run PostgreSQL alone. The caller holds the home's lock."""
    with log_path.open("ab") as log:
        offset = log.tell()
        server = postgres.start(programs, data, log)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not accepts(programs, data):
            if server.poll() is not None or time.monotonic() > deadline:
                raise ServerError(f"PostgreSQL did not start. {logs.quote_end(log_path, offset)}")
            time.sleep(0.05)
        yield
    finally:
        server.send_signal(postgres.FAST_SHUTDOWN)
        with suppress(subprocess.TimeoutExpired):
            server.wait(postgres.SHUTDOWN_PATIENCE_SECONDS)
        postgres.end_remains(data)
        server.wait()


def dump(programs: Path, data: Path) -> Generator[bytes, None, None]:
    """All schemas as of one moment, since pg_dump reads them in one transaction."""
    options = ["--format=custom", "--compress=zstd", "--lock-wait-timeout=60s"]
    remedy = "If the server was stopped or restarted meanwhile, try again."
    with _running(programs / "pg_dump", options, data, remedy) as process:
        assert process.stdout
        yield from pieces(process.stdout)


def load(programs: Path, data: Path, content: Iterable[bytes]) -> None:
    options = ["--single-transaction", "--no-owner", "--no-privileges"]
    remedy = "Check the free space, or restore another backup."
    with _running(programs / "pg_restore", options, data, remedy) as process:
        assert process.stdin
        with suppress(BrokenPipeError), process.stdin:  # Its exit code says why.
            for piece in content:
                process.stdin.write(piece)


@contextmanager
def _running(
    program: Path, options: list[str], data: Path, remedy: str
) -> Iterator[subprocess.Popen[bytes]]:
    with (
        tempfile.TemporaryFile() as complaints,
        subprocess.Popen(
            [program, _CONNECTION, *options],
            cwd=data,
            env=_ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=complaints,
        ) as process,
    ):
        try:
            yield process
        except BaseException:
            process.kill()
            raise
        if process.wait() != 0:
            raise ServerError(
                f"{program.name} failed. {remedy} It said:\n  {_start_of(complaints)}"
            )


def _start_of(complaints: IO[bytes]) -> str:
    complaints.seek(0)
    return "\n  ".join(complaints.read(1000).decode(errors="replace").strip().splitlines()[:3])
