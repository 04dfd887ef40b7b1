"""Using a backend as fleets does: a call that is throttled is made again."""

import asyncio
from dataclasses import replace

from skerry_chassis.ids import new_id
from skerry_fleets.backends.opening import TYPES
from skerry_fleets.backends.protocol import HostKey, MachineState, Order, PartialListing, Throttled
from tests.support.waiting import PATIENCE, eventually

PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"


class Patient:
    def __init__(self, backend):
        self.impatient = backend

    def __getattr__(self, verb):
        async def call(*arguments):
            async with asyncio.timeout(PATIENCE):
                while True:
                    try:
                        return await getattr(self.impatient, verb)(*arguments)
                    except (Throttled, PartialListing) as error:
                        # A listing is partial while one of its regions is held back.
                        if isinstance(error, PartialListing) and not isinstance(
                            error.__cause__, Throttled
                        ):
                            raise
                    await asyncio.sleep(0.02)

        return call


def opened(provider, installation=None, **options):
    """An option that is None is left out."""
    settings = provider.settings
    options = {k: v for k, v in {**settings.options, **options}.items() if v is not None}
    return Patient(
        TYPES[settings.type](replace(settings, options=options), installation or new_id())
    )


def order_for(offer, **fields):
    fields = {"tags": {"team": "a b"}, "host_key": HostKey(PUBLIC_KEY, new_id()), **fields}
    return Order(new_id(), offer, PUBLIC_KEY, "main", "gpus", **fields)


async def running(backend, order):
    async def found():
        machine = await backend.find(order.id, order.offer)
        return machine and machine.state is MachineState.RUNNING and machine

    return await eventually(found, "the machine to run")


async def rent(backend, offer, **fields):
    order = order_for(offer, **fields)
    await backend.create(order)
    await running(backend, order)
    return order


async def until_gone(backend, order):
    async def is_gone():
        return await backend.find(order.id, order.offer) is None

    await eventually(is_gone, "the machine to go")


async def listed(backend):
    return sorted(machine.id for machine in await backend.list())
