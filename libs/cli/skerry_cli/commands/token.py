"""`token`: credentials for the API."""

import click

from skerry_cli import output
from skerry_cli.arguments import json_option
from skerry_cli.session import connect


@click.group()
def token() -> None:
    """Get a token for other tools and machines."""


@token.command("print")
@json_option
def print_token(as_json: bool) -> None:
    """Print the token that this command uses."""
    with connect() as client:
        if as_json:
            output.show_json({"token": client.token})
        else:
            output.show([client.token])
