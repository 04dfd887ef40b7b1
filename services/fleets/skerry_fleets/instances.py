"""Deciding an instance's next state."""

from dataclasses import replace
from datetime import datetime

from skerry.gateway.v1.internal_pb2 import HostState
from skerry_fleets.model import ENROLLING_DEADLINE, LEAVING, Host, Instance, InstancePhase


def observe(instance: Instance, state: HostState, now: datetime) -> Instance:
    """Take in what the gateway says of the host."""
    if state.removed and instance.phase is InstancePhase.TERMINATING:
        return instance.advance(InstancePhase.TERMINATED, now)
    if state.removed or instance.phase in LEAVING:
        return instance
    if not state.HasField("connected"):
        return instance.advance(InstancePhase.UNREACHABLE, now, state.unreachable)
    facts = state.connected
    return replace(
        instance.advance(InstancePhase.READY, now),
        hostname=facts.hostname,
        cpu_arch=facts.cpu_arch,
        cpu_milli=facts.cpus * 1000,
        memory_bytes=facts.memory_bytes,
    )


def progress(host: Host, now: datetime) -> Instance:
    """Take the step that time, or the end of the host's last job, calls for."""
    instance = host.instance
    if instance.phase is InstancePhase.DRAINING and not host.job_count:
        return instance.advance(InstancePhase.TERMINATING, now)
    if (due := deadline(instance)) and now >= due:
        message = "The gateway has not reported on it. See the agent-gateway's log."
        return instance.advance(InstancePhase.UNREACHABLE, now, message)
    return instance


def deadline(instance: Instance) -> datetime | None:
    enrolling = instance.phase is InstancePhase.ENROLLING
    return instance.since + ENROLLING_DEADLINE if enrolling else None
