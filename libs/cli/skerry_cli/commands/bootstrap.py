"""`bootstrap`: what a new deployment needs once."""

from pathlib import Path

import click

from skerry_cli import output
from skerry_cli.server_side import as_the_server
from skerry_cli.session import prepare_grpc
from skerry_cli.text import printable


@click.group()
def bootstrap() -> None:
    """Make a deployment's keys, and its first admin's token."""


@bootstrap.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def keys(folder: Path) -> None:
    """Write the service token, the encryption key and certificates for mutual TLS.

    What is in FOLDER already is kept.
    """
    with as_the_server():
        from skerry_embedded.bootstrap import make_keys

        made = make_keys(folder)
    lines = [f"Made {printable(str(path))}" for path in made]
    output.show(lines or [f"{printable(str(folder))} has all its keys."])
    if folder / "encryption-key" in made:
        output.note("Keep a copy of encryption-key: the database is of no use without it.")


@bootstrap.command()
def token() -> None:
    """Print a new token for the longest-standing admin. It needs a gateway's environment."""
    prepare_grpc()
    with as_the_server():
        from skerry_embedded.bootstrap import admin_token

        output.show([admin_token()])
