"""Waits until one of a run's jobs can be entered."""

import contextlib
from typing import TYPE_CHECKING

import click

from skerry.progress import describe, is_finished
from skerry.runs.v1.runs_pb2 import Job, JobStatus, Run, RunStatus
from skerry_cli import output

if TYPE_CHECKING:
    from skerry import Client

_JOBS_IN_A_RUN_MESSAGE = 100


def refuse_finished(run: Run) -> None:
    if is_finished(run):
        raise click.ClickException(
            f"{run.name} has finished: {describe(run)}. `skerry logs {run.name}` shows its output."
        )
    if run.status == RunStatus.RUN_STATUS_STOPPING:
        raise click.ClickException(f"{run.name} is stopping. Apply it again to get a new one.")


def await_job(client: "Client", run: Run, replica: int = 0, node: int = 0) -> Job:
    """Say what the job waits for, each time that changes."""
    said = ""
    with contextlib.closing(client.watch_run(run.id)) as changes:
        while True:
            run = next(changes)
            refuse_finished(run)
            job = _find_job(client, run, replica, node)
            if job and job.status == JobStatus.JOB_STATUS_RUNNING:
                return job
            if job and JobStatus.JOB_STATUS_RUNNING < job.status < JobStatus.JOB_STATUS_WAITING:
                raise click.ClickException(
                    f"Replica {replica}, node {node} of {run.name} has finished. "
                    f"`skerry get {run.name}` lists its jobs."
                )
            if (line := f"Waiting for {run.name}: {describe(run)}") != said:
                output.note(said := line)


def _find_job(client: "Client", run: Run, replica: int, node: int) -> Job | None:
    jobs = run.jobs if len(run.jobs) < _JOBS_IN_A_RUN_MESSAGE else client.list_jobs(run.id)
    for job in jobs:
        if (job.replica, job.node) == (replica, node):
            return job
    if run.jobs:
        raise click.ClickException(
            f"{run.name} has no replica {replica}, node {node}. "
            f"`skerry get {run.name}` lists its jobs."
        )
    return None
