"""Deciding what a spec makes of a fleet, and of the machines that it already rents."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry_fleets.instances import drain
from skerry_fleets.membership import blocks_of
from skerry_fleets.model import Fleet, Host, Instance
from skerry_fleets.scale_down import beyond_maximum, staying


def with_template(fleet: Fleet, spec: FleetSpec, hosts: Sequence[Host]) -> Fleet:
    template = FleetSpec()
    template.CopyFrom(spec)
    template.ClearField("ssh_config")
    template.ClearField("env")
    nodes = spec.nodes
    # A target is rented once, so the same one again does not bring back what has idled away.
    owed = max(0, nodes.target - len(staying(hosts))) if nodes.target > nodes.min else 0
    if nodes.target == fleet.template.nodes.target and not fleet.deleting:
        owed = min(owed, fleet.owed)
    packed = template.SerializeToString(deterministic=True)
    return replace(
        fleet,
        deleting=False,
        packed_template=packed,
        min_nodes=nodes.min,
        owed=owed,
        message=fleet.message if packed == fleet.packed_template else "",
    )


def conform_machines(fleet: Fleet, hosts: Sequence[Host], now: datetime) -> list[Instance]:
    """What a machine is was settled when it was rented. How it is shared can still change."""
    surplus = {host.instance.id for host in beyond_maximum(fleet, hosts)}
    blocks, runtime = blocks_of(fleet.template.blocks), fleet.template.runtime
    return [
        drain(host.instance, now, "Its fleet's `nodes.max` was lowered.")
        if host.instance.id in surplus
        else replace(host.instance, blocks=blocks, runtime=runtime)
        for host in hosts
    ]


def pending_count(fleet: Fleet, hosts: Sequence[Host]) -> int:
    """How many machines it has yet to ask for."""
    return 0 if fleet.deleting else max(fleet.owed, fleet.min_nodes - len(staying(hosts)))
