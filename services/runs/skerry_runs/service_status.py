"""How a service stands, as one status and in words."""

from collections.abc import Sequence

from skerry_runs import probes
from skerry_runs.crew import Crew
from skerry_runs.model import Rollout, Service, Status, Task


def describe(crew: Crew, service: Service, failure: str) -> tuple[Status, str]:
    revision = crew.run.revision
    wanted = [task for task in crew if task.job.wanted]
    current = [task for task in wanted if task.job.revision == revision]
    old = [task for task in wanted if task.job.revision != revision]
    old = [task for task in old if task.attempt.is_ready]
    parts = [_summary(crew, service), failure or holdup(current)]
    if old and any(task.attempt.lacks_room for task in current):
        parts.append(
            f"Revision {old[0].job.revision} keeps serving. To go on, add capacity, or let a "
            "replica make way with `rollout: {max_unavailable: 1}`."
        )
    if service.rollback_cause:
        parts.append(service.rollback_cause)
    return _status(crew, service), " ".join(filter(None, [*parts, service.route_problem]))


def holdup(tasks: Sequence[Task]) -> str:
    """Why the first of these that is not ready is not."""
    for task in sorted(tasks, key=lambda task: task.job.replica):
        attempt = task.attempt
        if attempt.is_ready:
            continue
        if task.job.status is Status.WAITING:
            return f"{task.label}: {attempt.message} It will be started again."
        why = probes.complaint(attempt) if attempt.status is Status.RUNNING else attempt.message
        if why:
            return f"{task.label}: {why}"
    return ""


def _summary(crew: Crew, service: Service) -> str:
    if not service.desired:
        return "It has no replicas" + (" until a request comes." if service.scaling_target else ".")
    of_all = (
        f"of {service.desired} {'replica is' if service.desired == 1 else 'replicas are'} ready."
    )
    if service.rollout is Rollout.COMPLETE or service.latest_revision == 1:
        return f"{service.ready_count} {of_all}"
    return f"Rolling out revision {crew.run.revision}: {service.updated_count} {of_all}"


def _status(crew: Crew, service: Service) -> Status:
    statuses = {task.attempt.status for task in crew}
    if Status.STOPPING in statuses and crew.run.status is Status.RUNNING:
        return Status.RUNNING  # It still holds capacity.
    furthest = (Status.RUNNING, Status.PROVISIONING, Status.QUEUED)
    # Until Envoy knows of it, it would not get the request that it waits for.
    idle = Status.WAITING if service.live_digest or crew.tasks else Status.PROVISIONING
    return next((status for status in furthest if status in statuses), idle)
