"""Follows a fleet until its hosts have enrolled or gone, or wait on something that takes long."""

import contextlib
from typing import TYPE_CHECKING

from skerry.fleets.v1.fleets_pb2 import Fleet, Instance, InstanceStatus
from skerry_cli import output
from skerry_cli.views.fleets import instance_line
from skerry_cli.views.values import status

if TYPE_CHECKING:
    from skerry import Client

_LEAVING = (InstanceStatus.INSTANCE_STATUS_DRAINING, InstanceStatus.INSTANCE_STATUS_TERMINATING)
_ARRIVING = (
    InstanceStatus.INSTANCE_STATUS_REQUESTED,
    InstanceStatus.INSTANCE_STATUS_LAUNCHING,
    InstanceStatus.INSTANCE_STATUS_ENROLLING,
)
_FAILED = (InstanceStatus.INSTANCE_STATUS_UNREACHABLE, InstanceStatus.INSTANCE_STATUS_UNHEALTHY)


def follow_fleet(client: "Client", fleet: Fleet, *, only_leaving: bool = False) -> Fleet:
    """Say what becomes of each instance, and return the fleet once it has settled."""
    said: dict[str, str] = {}

    def has_settled(now: Fleet) -> bool:
        shown = [one for one in now.instances if one.status in _LEAVING or not only_leaving]
        for instance in shown:
            if said.get(instance.name) != (line := instance_line(instance)):
                said[instance.name] = line
                output.note(line, status(InstanceStatus, instance.status).colour)
        for name in said.keys() - {instance.name for instance in now.instances}:
            output.note(f"{name}: removed")
            del said[name]
        is_about_to_go = now.deleting and not now.instances and not now.HasField("delete_time")
        is_about_to_rent = now.pending_count and not now.message and not only_leaving
        return not (is_about_to_go or is_about_to_rent or any(map(_is_changing, shown)))

    if not has_settled(fleet):
        with contextlib.closing(client.watch_fleet(fleet.id)) as changes:
            fleet = next(filter(has_settled, changes))
    return fleet


def failures(fleet: Fleet) -> list[Instance]:
    return [instance for instance in fleet.instances if instance.status in _FAILED]


def _is_changing(instance: Instance) -> bool:
    if instance.status in _LEAVING:
        # A rented machine is deleted through its provider, whether or not its agent answers.
        needs_no_agent = not instance.total.cpus or instance.HasField("offer")
        return not instance.job_count and (instance.reachable or needs_no_agent)
    return instance.status in _ARRIVING
