"""What is outside fleets in a `World`: a provider, the gateway and the offers service."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from skerry.gateway.v1.internal_pb2 import HostState
from skerry_chassis.times import utc_now
from skerry_fleets.backends.protocol import (
    MachineState,
    NoCapacity,
    Order,
    OutcomeUnknown,
    ProviderMachine,
)
from skerry_offers.marks import marks_for, merged, renewed
from skerry_offers.search import Search
from tests.fleets.hosts import facts, gpu
from tests.offers.tables import search_of


class Crash(BaseException):
    """The fleets process dies here."""


@dataclass
class Machine:
    order: Order
    made: datetime
    boots: bool = True


@dataclass
class Provider:
    listing_lag = timedelta(seconds=10)
    call_limit = timedelta(seconds=30)

    may_repeat_at_once: bool = True
    tidied: list = field(default_factory=list)
    machines: dict = field(default_factory=dict)
    made: list = field(default_factory=list)
    deletes: list = field(default_factory=list)
    # For each verb, what goes wrong with its next calls: "fail", "lose", "crash" or a coroutine
    # function to run while the call is under way.
    mishaps: dict = field(default_factory=lambda: {"create": [], "delete": [], "list": []})
    sold_out: set = field(default_factory=set)
    undeletable: set = field(default_factory=set)
    unlisted: set = field(default_factory=set)
    # Listings then miss new machines, and keep removed ones, for as long as the lag allows.
    is_stale: bool = False
    stays_pending: bool = False
    boots: bool = True
    _removed: dict = field(default_factory=dict)

    async def create(self, order):
        mishap = await self._begin("create")
        if order.id not in self.machines:
            if order.offer.instance_type in self.sold_out:
                raise NoCapacity("Sold out.")
            self.machines[order.id] = Machine(order, utc_now(), self.boots)
            self.made.append(order)
        self._end(mishap)
        return self._shown(order.id)

    async def delete(self, id_, offer):
        mishap = await self._begin("delete")
        self.deletes.append(id_)
        if id_ in self.undeletable:
            raise OutcomeUnknown("It is protected.")
        self.vanish(id_)
        self._end(mishap)

    async def list(self):
        mishap = await self._begin("list")
        ids, horizon = set(self.machines), utc_now() - self.listing_lag
        if self.is_stale:
            ids = {id_ for id_ in ids if self.machines[id_].made <= horizon}
            ids |= {id_ for id_, time in self._removed.items() if time > horizon}
        self._end(mishap)
        return [self._shown(id_) for id_ in ids - self.unlisted]

    async def find(self, id_, offer):
        return next((one for one in await self.list() if one.id == id_), None)

    async def tidy(self, clusters):
        self.tidied.append(clusters)

    def vanish(self, id_):
        if self.machines.pop(id_, None):
            self._removed[id_] = utc_now()

    def recover(self):
        for trouble in (*self.mishaps.values(), self.sold_out, self.undeletable, self.unlisted):
            trouble.clear()
        self.is_stale, self.stays_pending, self.boots = False, False, True

    async def _begin(self, verb):
        mishap = self.mishaps[verb].pop(0) if self.mishaps[verb] else None
        if mishap == "fail":
            raise OutcomeUnknown("The provider is down.")
        if callable(mishap):
            await mishap()
        return mishap

    def _end(self, mishap):
        if mishap == "lose":
            raise OutcomeUnknown("The reply was lost.")
        if mishap == "crash":
            raise Crash

    def _shown(self, id_):
        state = MachineState.PENDING if self.stays_pending else MachineState.RUNNING
        return ProviderMachine(id_, state, "127.0.0.1", 22, "me")


class Gateway:
    def __init__(self, provider):
        self._provider = provider
        self._versions, self._leaving, self._said = {}, set(), {}

    async def UpdateHosts(self, request):
        self._versions |= {one.instance_id: one.version for one in request.connect}
        self._leaving |= set(request.remove)
        for id_ in request.disconnect:
            self._versions.pop(id_, None)

    async def SendCommands(self, request):
        pass

    def news(self):
        states = [self._state(id_, version) for id_, version in self._versions.items()]
        fresh = [one for one in states if self._said.get(one.instance_id) != one]
        self._said |= {one.instance_id: one for one in fresh}
        return fresh

    def _state(self, id_, version):
        machine, about = self._provider.machines.get(id_), {"instance_id": id_, "version": version}
        if machine is None or not machine.boots:
            return HostState(**about, unreachable="Refused.")
        if id_ in self._leaving:
            return HostState(**about, removed=True)
        offer = machine.order.offer
        model = {"name": offer.gpu_name, "memory_gb": offer.gpu_memory_gb}
        cards = [gpu(number, **model) for number in range(offer.gpu_count)]
        return HostState(**about, connected=facts(int(offer.cpus), cards))


class Offers:
    """The offers service's own matching, without its process."""

    def __init__(self, rows=None):
        self._filters, self._marks = search_of(rows).filters, {}

    async def MatchOffers(self, request, timeout):
        self._marks = merged(self._marks, {}, utc_now().timestamp())
        return Search(self._filters, self._marks, ()).answer(request)

    async def MarkOffers(self, request, timeout):
        now = utc_now().timestamp()
        new = marks_for(request.offers, request.message, now, request.walk)
        self._marks = merged(self._marks, {**renewed(self._marks, request.walk, now), **new}, now)
