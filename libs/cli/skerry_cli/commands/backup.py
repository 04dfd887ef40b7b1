"""`backup` and `restore`: the server on this machine, to and from one file."""

import os
import signal
from datetime import UTC, datetime
from pathlib import Path

import click

from skerry_cli import output
from skerry_cli.server_side import server_home
from skerry_cli.text import printable

_FILE = click.Path(path_type=Path)


def _absolute(file: Path) -> Path:
    if str(file) == "-":
        raise click.UsageError("A backup cannot go through a pipe. Name a file.")
    return Path(os.path.abspath(file))


def _clear_up_on_signals() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


def _past_time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = None
    if time is None or time.tzinfo is None or time > datetime.now(UTC):
        raise click.BadParameter("write a past time with its zone, like 2026-01-31T02:00:00Z.")
    return time


@click.command()
@click.argument("file", type=_FILE)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def backup(file: Path, force: bool) -> None:
    """Save the server's data, keys and settings in one file.

    The server may be up or down.
    """
    with server_home() as home:
        from skerry_cli.views.values import byte_count
        from skerry_embedded.backup.saving import save

        _clear_up_on_signals()
        saved = save(home, _absolute(file), overwrite=force)
    output.show(
        [
            printable(f"Backed up {home.root} to {file} ({byte_count(saved.size)})."),
            printable(f"It holds the database, {', '.join(saved.files)}."),
        ]
    )
    for warning in saved.warnings:
        output.warn(warning)
    output.warn(
        "The file holds the server's keys. Whoever can read it has every secret, and can get into "
        "the server and its hosts. Keep it as you keep a password."
    )


@click.command()
@click.argument("file", type=_FILE, required=False)
@click.option(
    "--keep-queued",
    is_flag=True,
    help="Let queued runs go on. Use it only if the server has not run since the backup.",
)
@click.option(
    "--external",
    type=_past_time,
    metavar="TIME",
    help="Instead of a FILE: ready the database in SKERRY_DATABASE_URL, which you have restored "
    "from a dump that was begun at TIME.",
)
def restore(file: Path | None, keep_queued: bool, external: datetime | None) -> None:
    """Make an empty home into the server that a backup is of.

    It starts nothing, and says what the next `skerry up` will do.
    """
    if (file is None) == (external is None):
        raise click.UsageError("Name a backup's FILE, or else give --external.")
    with server_home() as home:
        from skerry_cli.views.restores import consequences
        from skerry_embedded.backup import restoring, settling

        _clear_up_on_signals()
        if external:
            settled, warnings = settling.settle_external(external, keep_queued=keep_queued), []
            done = "The database is ready."
        else:
            assert file
            restored = restoring.restore(home, _absolute(file), keep_queued=keep_queued)
            origin, settled, warnings = restored.origin, restored.settled, restored.warnings
            done = (
                f"Restored {origin.hostname}:{origin.home} as of "
                f"{origin.time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC into {home.root}. "
                "`skerry up` starts it."
            )
    output.show(map(printable, [done, "", *consequences(settled, keep_queued=keep_queued)]))
    for warning in warnings:
        output.warn(warning)
