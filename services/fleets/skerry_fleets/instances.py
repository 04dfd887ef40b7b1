"""Deciding an instance's next state."""

from dataclasses import replace
from datetime import datetime

from skerry.gateway.v1.internal_pb2 import HostFacts, HostState
from skerry_fleets.deadlines import is_overdue
from skerry_fleets.gpu_models import as_catalogued
from skerry_fleets.model import LEAVING, LINKED, Host, Instance, InstancePhase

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
        return _let_go(instance, now) if is_awaited else instance
    reachable = state.HasField("connected")
    if instance.is_rented and not instance.has_enrolled:
        if not reachable:  # It is still booting.
            return replace(instance, problem=state.unreachable)
        instance = replace(instance, idle_since=now)
    if instance.is_rented and state.lost:
        return give_back(instance, now, f"It was unreachable for too long. {state.unreachable}")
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
    instance = replace(instance, reachable=reachable, problem=state.unreachable)
    if instance.is_rented and state.connected.has_notice:
        return drain(instance, now, "Its provider has given notice that it is taking it back.")
    return instance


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


def drain(instance: Instance, now: datetime, why: str = "") -> Instance:
    if instance.phase in LEAVING:
        return instance
    if instance.is_rented and not instance.has_enrolled:
        return give_back(instance, now, why)
    farewell = why if instance.is_rented else ""
    return replace(instance.advance(InstancePhase.DRAINING, now), farewell=farewell)


def give_back(instance: Instance, now: datetime, why: str = "") -> Instance:
    """Have a rented machine deleted, unless its provider cannot have made it."""
    if instance.phase in (InstancePhase.DELETING, InstancePhase.TERMINATED):
        return instance
    phase = InstancePhase.DELETING if instance.ask_time else InstancePhase.TERMINATED
    return replace(
        instance.advance(phase, now),
        reachable=False,
        problem="",
        absent_since=None,
        farewell=why or instance.farewell,
    )


def declare_gone(instance: Instance, now: datetime) -> Instance:
    """An operator's word. A provider is still asked, unless asking it is what fails."""
    is_stuck = instance.phase is InstancePhase.DELETING and instance.problem
    if instance.is_rented and not is_stuck:
        return give_back(instance, now)
    return instance.advance(InstancePhase.TERMINATED, now)


def progress(host: Host, now: datetime) -> Instance:
    """Take the step that time, or the end of the host's last job, calls for."""
    instance = host.instance
    if instance.phase is InstancePhase.DRAINING and not host.job_count:
        if instance.has_enrolled:
            return instance.advance(InstancePhase.TERMINATING, now)
        return _let_go(instance, now)
    if not is_overdue(instance, now):
        return instance
    if instance.phase is InstancePhase.TERMINATING:
        return give_back(instance, now)
    if instance.is_rented:
        return instance  # Its other deadlines need its provider, so `machines` has their exits.
    problem = "The gateway has not reported on it. See the agent-gateway's log."
    return replace(
        instance.advance(InstancePhase.UNREACHABLE, now), reachable=False, problem=problem
    )


def _let_go(instance: Instance, now: datetime) -> Instance:
    if instance.is_rented:
        return give_back(instance, now)
    return instance.advance(InstancePhase.TERMINATED, now)


def _is_current(instance: Instance, state: HostState) -> bool:
    return instance.phase in LINKED and state.version == instance.access_version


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
