"""What part of one host a request takes."""

from skerry.common.v1.resources_pb2 import Resources
from skerry_fleets.model import Instance
from skerry_spec import fitting
from skerry_spec.fitting import Machine, Room, Share


def block_count(instance: Instance) -> int:
    return fitting.block_count(instance.size, instance.blocks)


def share_of(resources: Resources, instance: Instance, room: Room) -> Share | None:
    return fitting.share_of(resources, Machine(instance.size), instance.blocks, room)
