"""A private PostgreSQL cluster: making it, starting it and clearing up after it.

Its programs are started inside the data folder and know it only as /proc/self/cwd. So the
folder may lie below one that their user cannot enter, or too deep for a socket's address.
"""

import os
import pwd
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from skerry_embedded import disk, processes
from skerry_embedded.errors import ServerError
from skerry_embedded.processes import Process

ROLE = "skerry"
FAST_SHUTDOWN = signal.SIGINT
SHUTDOWN_PATIENCE_SECONDS = 60
HERE = "/proc/self/cwd"

# Linux distributions give this ID to nobody, not even to `nobody`, whom other daemons share.
UNSHARED_ID = 65529

# They go in postgresql.conf, so that ALTER SYSTEM can override them.
TUNING = """\
max_connections = 100
shared_buffers = 32MB
huge_pages = off
dynamic_shared_memory_type = mmap
default_toast_compression = lz4
wal_level = minimal
max_wal_senders = 0
max_logical_replication_workers = 0
min_wal_size = 32MB
max_wal_size = 512MB
max_parallel_workers_per_gather = 0
jit = off
timezone = UTC
log_timezone = UTC
log_checkpoints = off
"""


def database_url(socket_folder: str, database: str = "postgres") -> str:
    """The port and the TLS mode are stated so that the caller's PG* variables change nothing."""
    return f"postgresql://{ROLE}@/{database}?host={quote(socket_folder)}&port=5432&sslmode=disable"


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int

    @classmethod
    def named(cls, name: str, fallback: int) -> "Account":
        """The account that root hands PostgreSQL to. Anyone else runs it themselves."""
        if os.geteuid() != 0:
            return cls(os.geteuid(), os.getegid())
        try:
            entry = pwd.getpwnam(name)
        except KeyError:
            return cls(fallback, fallback)
        return cls(entry.pw_uid, entry.pw_gid)

    def take(self, folder: Path) -> None:
        if folder.stat().st_uid == self.uid:
            return
        # The top goes last, so that an interrupted handover is done again.
        for _, folders, files, parent in os.fwalk(folder, topdown=False):
            for name in folders + files:
                os.chown(name, self.uid, self.gid, dir_fd=parent, follow_symlinks=False)
        os.chown(folder, self.uid, self.gid)

    def spawn(self, command: list[str], folder: Path, output: int) -> subprocess.Popen[bytes]:
        # Popen changes folder first and user second.
        switch: dict[str, Any] = {"user": self.uid, "group": self.gid, "extra_groups": []}
        return subprocess.Popen(
            command,
            cwd=folder,
            env={"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **(switch if self.uid != os.geteuid() else {}),
        )


def server_account() -> Account:
    return Account.named("skerry", UNSHARED_ID)


def create(programs: Path, data: Path) -> None:
    """Make the cluster, unless it is there."""
    if not data.exists():
        draft = data.with_name(f"{data.name}.new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        _initdb(programs, draft)
        draft.rename(data)
        disk.sync(data.parent)
    server_account().take(data.resolve())


def _initdb(programs: Path, draft: Path) -> None:
    account = Account.named("nobody", 65534)  # Unlike the server, initdb needs a user with a name.
    account.take(draft)
    command = [str(programs / "initdb"), f"--pgdata={HERE}", f"--username={ROLE}"]
    command += ["--encoding=UTF8", "--locale=C", "--auth-local=trust", "--auth-host=reject"]
    command += [f"--set={line.replace(' = ', '=')}" for line in TUNING.splitlines()]
    try:
        initdb = account.spawn(command, draft, subprocess.PIPE)
    except OSError as error:
        raise ServerError(
            f"Cannot run {programs / 'initdb'} as user {account.uid}: {error.strerror}. "
            "Set SKERRY_CACHE_DIR to a folder whose programs that user may run."
        ) from error
    try:
        output, _ = initdb.communicate()
    finally:
        initdb.terminate()
        initdb.wait()
    if initdb.returncode != 0:
        ending = "\n  ".join(output.decode(errors="replace").strip().splitlines()[-8:])
        raise ServerError(f"Cannot create the database in {draft.parent}. initdb said:\n  {ending}")


def start(programs: Path, data: Path, log: IO[bytes]) -> subprocess.Popen[bytes]:
    """Start the server. Its only socket is in the data folder, which is closed to other users."""
    end_remains(data)
    _remove_stale_locks(data)
    settings = {
        "cluster_name": _cluster_name(data),
        "listen_addresses": "",
        "port": "5432",
        "unix_socket_directories": HERE,
        "unix_socket_permissions": "0700",
    }
    command = [str(programs / "postgres"), "-D", HERE]
    command += [f"--{name}={value}" for name, value in settings.items()]
    return server_account().spawn(command, data, log.fileno())


def end_remains(data: Path) -> None:
    """End the backends that a killed server left, which would keep a new one from starting."""
    while remains := _members(data):
        processes.end(remains, signal.SIGQUIT, patience=2)


def _cluster_name(data: Path) -> str:
    """A name for this folder alone. PostgreSQL shows it in the title of each of its processes."""
    folder = data.stat()
    return f"skerry-{folder.st_dev:x}-{folder.st_ino:x}-db"


def _members(data: Path) -> list[Process]:
    if not data.exists():
        return []
    name = _cluster_name(data).encode()
    servers = processes.named("postgres", data.stat().st_uid)
    return [process for process in servers if name in process.command_line()]


def _remove_stale_locks(data: Path) -> None:
    """PostgreSQL honours a lock whose pid is a zombie, or has passed to another process."""
    for process in processes.named("postgres", data.stat().st_uid):
        try:
            if data.samefile(f"/proc/{process.pid}/cwd"):
                return  # Someone started a server here by hand, so the lock is real.
        except OSError:
            continue
    for name in ("postmaster.pid", ".s.PGSQL.5432.lock"):
        (data / name).unlink(missing_ok=True)
