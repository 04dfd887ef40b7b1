"""Follows a service until its rollout has settled."""

import contextlib
import sys
from typing import TYPE_CHECKING

from skerry.errors import SkerryError
from skerry.progress import is_finished
from skerry.runs.v1.runs_pb2 import ATTEMPT_STATUS_FAILED, RolloutState, Run, RunStatus
from skerry_cli import output
from skerry_cli.exit_codes import FAILURE, SUCCESS
from skerry_cli.text import printable
from skerry_cli.views.runs import progress_line

if TYPE_CHECKING:
    from skerry import Client

LAST_LINES = 10
_LAST_BYTES = 4096


def follow_rollout(client: "Client", applied: Run) -> tuple[Run, int]:
    """Returns the run as it then is, and the exit code."""
    said, run = "", applied
    with contextlib.closing(client.watch_run(applied.id)) as changes:
        for run in changes:
            if (line := progress_line(run)) != said:
                output.note(said := line)
            if is_finished(run) or run.revision != applied.revision or _has_settled(run):
                break
    is_complete = run.service.rollout == RolloutState.ROLLOUT_STATE_COMPLETE
    if is_complete and run.revision == applied.revision:
        output.note(f"{run.name}: revision {run.revision} answers at {run.url}", "green")
        return run, SUCCESS
    _show_last_words(client, run, applied.revision)
    if run.service.rollout == RolloutState.ROLLOUT_STATE_STALLED:
        output.error(f"The rollout has stalled. Skerry keeps trying; see `skerry get {run.name}`.")
    elif run.service.rollback_cause or is_finished(run):
        output.error(run.service.rollback_cause or run.message)
    else:
        output.error(f"Revision {run.revision} has overtaken revision {applied.revision}.")
    return run, FAILURE


def _has_settled(run: Run) -> bool:
    service = run.service
    if service.rollout == RolloutState.ROLLOUT_STATE_COMPLETE:
        is_whole = service.ready_replicas == service.desired_replicas
        return is_whole and run.status != RunStatus.RUN_STATUS_STOPPING
    return service.rollout == RolloutState.ROLLOUT_STATE_STALLED


def _show_last_words(client: "Client", run: Run, revision: int) -> None:
    crashed = [
        (attempt.create_time.ToNanoseconds(), job.replica, attempt.number)
        for job in run.jobs
        for attempt in job.attempts
        if attempt.revision == revision and attempt.status == ATTEMPT_STATUS_FAILED
    ]
    if not crashed:
        return
    _, replica, number = max(crashed)
    end = b""
    with contextlib.suppress(SkerryError):
        for chunk in client.stream_logs(run.id, replica=replica, attempt=number):
            end = (end + chunk.data)[-_LAST_BYTES:]
    if lines := end.decode(errors="replace").splitlines()[-LAST_LINES:]:
        output.note(f"The end of `skerry logs {run.name} --replica {replica} --attempt {number}`:")
        output.tell(f"  {printable(line, sys.stderr.encoding)}" for line in lines)
