"""The setting of the commands that act as the server, and not as its client."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from skerry.home import find_home
from skerry_cli import output
from skerry_embedded.errors import ConfigError, ServerError
from skerry_embedded.layout import Home


@contextmanager
def as_the_server() -> Iterator[None]:
    """The rest of `skerry_embedded` needs Linux, so commands import it inside this."""
    if sys.platform != "linux":
        raise click.ClickException(
            "Skerry's server needs Linux. From this system, use one that runs elsewhere: "
            "run `skerry login ADDRESS`, or set SKERRY_ADDRESS and SKERRY_TOKEN."
        )
    try:
        yield
    except ConfigError as error:
        raise output.BadInput(str(error)) from error
    except ServerError as error:
        raise click.ClickException(str(error)) from error


@contextmanager
def server_home() -> Iterator[Home]:
    with as_the_server():
        yield Home(find_home())
