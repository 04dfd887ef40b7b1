"""A service's replicas, probes and revisions."""

from collections.abc import Iterator, Sequence

from skerry.runs.v1.runs_pb2 import Job, JobStatus, ProbeStatus, Revision, Run
from skerry_cli.output import Screen
from skerry_cli.views.layout import Cell, Row, table
from skerry_cli.views.values import ABSENT, local_time, status

_OVER = (JobStatus.JOB_STATUS_DONE, JobStatus.JOB_STATUS_FAILED, JobStatus.JOB_STATUS_STOPPED)


def replicas(run: Run) -> list[Job]:
    return [job for job in run.jobs if run.HasField("service") and job.status not in _OVER]


def replica_status(job: Job) -> Cell:
    if job.status != JobStatus.JOB_STATUS_RUNNING:
        return status(JobStatus, job.status)
    return (
        Cell("ready", "green") if job.ready else Cell("draining" if job.draining else "not ready")
    )


def replica_note(job: Job) -> str:
    if job.status != JobStatus.JOB_STATUS_RUNNING:
        return job.attempts[-1].message
    return " ".join(map(_probe, job.probes))


def service_fields(run: Run) -> list[tuple[str, str]]:
    if not run.HasField("service"):
        return []
    service = run.service
    return [
        ("URL", run.url),
        ("By host name", service.host_url),
        ("OpenAI base URL", service.model_url),
        ("Revision", str(run.revision)),
        ("Ready", f"{service.ready_replicas} of {service.desired_replicas}"),
    ]


def revisions_table(revisions: Sequence[Revision], screen: Screen) -> Iterator[str]:
    rows = [
        Row(
            [
                f"{one.revision}{' (current)' * one.current}",
                local_time(one.create_time),
                one.user,
                ", ".join(one.changed_keys) or ABSENT,
            ],
            one.failure and f"Rolled back. {one.failure}",
        )
        for one in revisions
    ]
    return table(["REVISION", "APPLIED", "BY", "CHANGED"], rows, screen)


def _probe(probe: ProbeStatus) -> str:
    verdict = "passing" if probe.passing else "failing" if probe.failures else "waiting"
    error = f" Last error: {probe.last_error}" if probe.last_error else ""
    return f"{probe.name}: {verdict}.{error}"
