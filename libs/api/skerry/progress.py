"""How far a run has come."""

from skerry.runs.v1.runs_pb2 import JOB_STATUS_STOPPED, Run, RunStatus

_FINISHED = {RunStatus.RUN_STATUS_DONE, RunStatus.RUN_STATUS_FAILED, RunStatus.RUN_STATUS_STOPPED}


def is_finished(run: Run) -> bool:
    return run.status in _FINISHED


def has_run(run: Run) -> bool:
    """Whether its commands are running or ever have."""
    return run.status in (RunStatus.RUN_STATUS_RUNNING, RunStatus.RUN_STATUS_DONE) or any(
        attempt.HasField("process_start_time") for job in run.jobs for attempt in job.attempts
    )


def describe(run: Run) -> str:
    """Its status and the reason for it: `queued (waiting for 2 CPUs)`."""
    known = run.status in RunStatus.values()
    status = RunStatus.Name(run.status).removeprefix("RUN_STATUS_").lower() if known else "unknown"
    reason = run.message.removesuffix(".")
    return status if reason.lower() in ("", status) else f"{status} ({reason})"


def first_replica(run: Run) -> int:
    """The first that is ready, else the first that has not ended. A service's numbers have gaps."""
    ready = [job for job in run.jobs if job.ready]
    live = [job for job in run.jobs if job.status != JOB_STATUS_STOPPED and not job.draining]
    return next((job.replica for job in (*ready, *live)), 0)
