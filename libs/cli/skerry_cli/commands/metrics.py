"""`metrics`: what a run's jobs use."""

import sys
import time
from datetime import UTC, datetime

import click

from skerry.progress import describe, is_finished
from skerry_cli import output
from skerry_cli.arguments import COUNT, RUN, json_option
from skerry_cli.output import Screen
from skerry_cli.session import connect
from skerry_cli.views.metrics import metrics_table

WATCH_SECONDS = 2


@click.command()
@click.argument("name", metavar="RUN", type=RUN)
@click.option("-w", "--watch", is_flag=True, help="Draw it again until the run has finished.")
@click.option("--samples", metavar="N", type=COUNT, default=40, help="Show the latest N (40).")
@json_option
def metrics(name: str, watch: bool, samples: int, as_json: bool) -> None:
    """Draw the CPU, memory and GPU use of a run's jobs."""
    with connect() as client:
        run, shown = client.get_run(name), None
        while True:
            jobs = list(client.list_job_metrics(run.id, samples))
            if jobs != shown:
                if as_json:
                    output.show_json({"jobs": jobs})
                elif jobs:
                    if watch and sys.stdout.isatty():
                        click.clear()
                    output.show(metrics_table(jobs, datetime.now(UTC), Screen.of(sys.stdout)))
                else:
                    output.note(f"There are no samples of {run.name}, which is {describe(run)}.")
                shown = jobs
            if not watch or is_finished(run):
                return
            time.sleep(WATCH_SECONDS)
            run = client.get_run(run.id)
