"""Deciding a rented machine's next state from what its provider says."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Final

from skerry.money import format_usd
from skerry.offers.v1.offers_pb2 import Offer
from skerry_fleets.backends.protocol import MachineState, ProviderMachine
from skerry_fleets.deadlines import RENTED, is_overdue
from skerry_fleets.instances import give_back
from skerry_fleets.membership import address_of
from skerry_fleets.model import ARRIVING, LINKED, TAKEN_BACK, VANISHED, Instance, InstancePhase

# One listing can be wrong. Where nothing else bears it out, a second must agree, this much later.
SECOND_LOOK: Final = timedelta(seconds=2)


@dataclass(frozen=True)
class Look:
    """What a provider said of one machine. A call that failed makes no Look."""

    machine: ProviderMachine | None
    began: datetime
    lag: timedelta

    def misses(self, instance: Instance) -> bool:
        """Whether the machine is absent, and could not merely be too new to be listed."""
        answered = instance.answer_time
        return self.machine is None and (answered is None or self.began >= answered + self.lag)


def asking(instance: Instance, now: datetime, call_limit: timedelta) -> Instance:
    """This is committed before the call, so that a crash leaves a record of what may exist."""
    launching = instance.advance(InstancePhase.LAUNCHING, now)
    return replace(launching, ask_time=now, answer_time=now + call_limit)


def unasked(instance: Instance, before: Instance) -> Instance:
    """The call made nothing, so only an earlier one can have."""
    return replace(instance, ask_time=before.ask_time, answer_time=before.answer_time)


def refused(instance: Instance, before: Instance, why: str, now: datetime) -> Instance:
    if before.ask_time is None:
        instance = instance.advance(InstancePhase.TERMINATED, now)
    return give_back(replace(unasked(instance, before), farewell=why), now)


def unanswered(instance: Instance, before: Instance, failure: str, now: datetime) -> Instance:
    # An earlier call that was cut off may still be running.
    answer_time = max(now, before.answer_time or now)
    problem = f"{failure} Looking for the machine, in case it was made."
    return replace(instance, answer_time=answer_time, ask_failure=failure, problem=problem)


def was_cut_off(instance: Instance) -> bool:
    """Whether nothing at all is known of how the last create ended."""
    return instance.span_start is None and not instance.ask_failure


def seen(instance: Instance, machine: ProviderMachine, now: datetime) -> Instance:
    """The machine exists, and so has cost money since it was asked for."""
    instance = replace(
        instance,
        span_start=instance.span_start or instance.ask_time,
        answer_time=min(now, instance.answer_time or now),
        ask_failure="",
        absent_since=None,
    )
    if machine.state is MachineState.LEAVING:
        return give_back(instance, now, TAKEN_BACK)
    if instance.phase is not InstancePhase.LAUNCHING:
        return instance
    if machine.zone:
        offer = Offer.FromString(instance.packed_offer)
        offer.zone = machine.zone
        if machine.rate_nanos is not None and not instance.span_id:
            offer.price_usd = format_usd(machine.rate_nanos)
            instance = replace(instance, rate_nanos=machine.rate_nanos)
        instance = replace(instance, packed_offer=offer.SerializeToString(deterministic=True))
    if machine.state is MachineState.PENDING:
        return replace(instance, problem="")
    return replace(
        instance.advance(InstancePhase.ENROLLING, now),
        address=address_of(machine.user, machine.host, machine.port),
        hostname=machine.host,
        access_version=instance.access_version + 1,
        problem="",
    )


def looked_up(instance: Instance, look: Look, now: datetime) -> Instance:
    """Take in a look at a machine that is meant to exist."""
    if instance.phase not in LINKED and instance.phase is not InstancePhase.LAUNCHING:
        return instance
    if look.machine:
        return seen(instance, look.machine, now)
    if not look.misses(instance):
        return instance
    # An agent that answers outweighs any listing.
    if _was_missed_before(instance, look) and not instance.reachable:
        return give_back(instance, now, VANISHED)
    return replace(instance, absent_since=instance.absent_since or now)


def after_delete(instance: Instance, look: Look, failure: str, now: datetime) -> Instance:
    """Take in a look that followed a delete. A provider may refuse to delete what is gone."""
    if instance.phase is not InstancePhase.DELETING:
        return instance
    if look.machine:
        instance = seen(instance, look.machine, now)
        if not failure and is_overdue(instance, now):
            failure = "Its provider accepts each delete, but still lists it."
    elif look.misses(instance):
        if not failure or _was_missed_before(instance, look):
            return replace(instance.advance(InstancePhase.TERMINATED, now), problem="")
        instance = replace(instance, absent_since=instance.absent_since or now)
    return replace(instance, problem=failure)


def why_too_late(instance: Instance, now: datetime) -> str:
    """Why a machine that is on its way is no longer waited for, if it is not."""
    if instance.phase not in ARRIVING or not is_overdue(instance, now):
        return ""
    minutes = RENTED[instance.phase] / timedelta(minutes=1)
    return f"It was still {instance.phase} after {minutes:g} minutes. {instance.problem}".strip()


def _was_missed_before(instance: Instance, look: Look) -> bool:
    since = instance.absent_since
    return since is not None and look.began >= since + max(look.lag, SECOND_LOOK)
