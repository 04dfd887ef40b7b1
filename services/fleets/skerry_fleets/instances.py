"""Deciding an instance's next state."""

from dataclasses import replace
from datetime import datetime

from skerry.gateway.v1.internal_pb2 import HostFacts, HostState
from skerry_fleets.gpu_models import as_catalogued
from skerry_fleets.model import ENROLLING_DEADLINE, LEAVING, Host, Instance, InstancePhase

_VANISHED = (
    "It has vanished from the host. Reset it, or restart the host; "
    "if it was taken out, delete the instance and apply its fleet again."
)


def observe(instance: Instance, state: HostState, now: datetime) -> Instance:
    """Take in what the gateway says of the host."""
    if not _is_current(instance, state):
        return instance
    if state.removed:
        is_awaited = instance.phase is InstancePhase.TERMINATING
        return instance.advance(InstancePhase.TERMINATED, now) if is_awaited else instance
    reachable = state.HasField("connected")
    if instance.phase not in LEAVING:
        instance = instance.advance(
            InstancePhase.READY if reachable else InstancePhase.UNREACHABLE, now
        )
    if reachable:
        facts = _recorded_facts(state.connected, instance.facts)
        instance = replace(
            instance,
            packed_facts=facts.SerializeToString(deterministic=True),
            has_had_engine=instance.has_had_engine or not facts.docker_problem,
        )
    return replace(instance, reachable=reachable, problem=state.unreachable)


def why_attempts_are_lost(instance: Instance, state: HostState) -> str:
    """Why the host will not say how its attempts ended, if this news means that."""
    if not _is_current(instance, state):
        return ""
    if state.lost:
        return f"Instance {instance.name} was unreachable for too long. {state.unreachable}"
    if state.HasField("connected") and instance.facts.host_id not in ("", state.connected.host_id):
        return (
            f"The agent's folder on instance {instance.name} was replaced, and its journal with it."
        )
    return ""


def drain(instance: Instance, now: datetime) -> Instance:
    return instance if instance.phase in LEAVING else instance.advance(InstancePhase.DRAINING, now)


def progress(host: Host, now: datetime) -> Instance:
    """Take the step that time, or the end of the host's last job, calls for."""
    instance = host.instance
    if instance.phase is InstancePhase.DRAINING and not host.job_count:
        has_agent = instance.has_enrolled
        return instance.advance(
            InstancePhase.TERMINATING if has_agent else InstancePhase.TERMINATED, now
        )
    if (due := deadline(instance)) and now >= due:
        problem = "The gateway has not reported on it. See the agent-gateway's log."
        return replace(
            instance.advance(InstancePhase.UNREACHABLE, now), reachable=False, problem=problem
        )
    return instance


def deadline(instance: Instance) -> datetime | None:
    enrolling = instance.phase is InstancePhase.ENROLLING
    return instance.since + ENROLLING_DEADLINE if enrolling else None


def _is_current(instance: Instance, state: HostState) -> bool:
    return (
        instance.phase is not InstancePhase.TERMINATED and state.version == instance.access_version
    )


def _recorded_facts(found: HostFacts, known: HostFacts) -> HostFacts:
    """A GPU that is gone stays on record, so that the host's blocks stay as they were."""
    facts = HostFacts()
    facts.CopyFrom(found)
    for gpu in facts.gpus:
        gpu.CopyFrom(as_catalogued(gpu))
    present = {gpu.id for gpu in found.gpus}
    absent = [gpu for gpu in known.gpus if gpu.id not in present and known.host_id == found.host_id]
    # Each GPU that is new has taken the place of one.
    for gpu in absent[: max(0, len(known.gpus) - len(found.gpus))]:
        facts.gpus.append(gpu)
        facts.gpus[-1].problem = found.gpu_problem or _VANISHED
    return facts
