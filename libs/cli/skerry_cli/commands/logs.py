"""`logs`: a job's output."""

import sys

import click

from skerry_cli.arguments import COUNT, INDEX, RUN
from skerry_cli.job_output import JobOutput
from skerry_cli.session import connect


@click.command()
@click.argument("name", metavar="RUN", type=RUN)
@click.option("-f", "--follow", is_flag=True, help="Go on until the attempt has ended.")
@click.option("--replica", metavar="N", type=INDEX, help="Which replica (default: the first).")
@click.option("--node", metavar="N", type=INDEX, default=0, help="Which node, from 0.")
@click.option("--attempt", metavar="N", type=COUNT, help="Which attempt (default: the latest).")
def logs(name: str, follow: bool, replica: int | None, node: int, attempt: int | None) -> None:
    """Print a job's output, byte for byte."""
    with connect() as client:
        JobOutput(sys.stdout).copy(client.stream_logs(name, follow, replica, node, attempt))
