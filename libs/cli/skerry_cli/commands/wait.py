"""`wait`: blocks until a run has come far enough."""

from typing import Literal

import click

from skerry_cli import output
from skerry_cli.arguments import RUN, Duration, json_option
from skerry_cli.session import connect
from skerry_cli.views.runs import progress_line


@click.command()
@click.argument("name", metavar="RUN", type=RUN)
@click.option(
    "--for",
    "until",
    type=click.Choice(["running", "finished"], case_sensitive=False),
    default="finished",
    help="What to wait for (default: finished).",
)
@click.option("--timeout", metavar="D", type=Duration(), help="Give up after, say, 30s or 1h.")
@json_option
def wait(
    name: str, until: Literal["running", "finished"], timeout: float | None, as_json: bool
) -> None:
    """Wait until a run is running or has finished.

    A run that failed or was stopped has finished too. Exits 1 on a timeout, and if a run that
    should be running finished without ever running.
    """
    with connect() as client:
        run = client.wait_run(name, until, timeout)
    output.note(progress_line(run))
    if as_json:
        output.show_json(run)
