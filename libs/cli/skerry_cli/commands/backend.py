"""`backend`: where machines are rented."""

import sys
from datetime import UTC, datetime

import click

from skerry_cli import output
from skerry_cli.arguments import json_option
from skerry_cli.output import Screen
from skerry_cli.session import connect
from skerry_cli.views.backends import backends_table


@click.group()
def backend() -> None:
    """Look at the backends. They are set in the server's config.yml."""


@backend.command("list")
@json_option
def list_backends(as_json: bool) -> None:
    """Show each backend's health, catalog age and last error."""
    with connect() as client:
        backends = client.list_backends()
    if as_json:
        output.show_json({"backends": backends})
    elif backends:
        output.show(backends_table(backends, datetime.now(UTC), Screen.of(sys.stdout)))
    else:
        output.note(
            "No backends yet that this project may use. See `backends` in the server's config.yml."
        )
