"""A fleet's plan: what applying it would rent, and what it would give up."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from skerry.fleets.v1 import plan_pb2
from skerry.fleets.v1.plan_pb2 import Plan, Rejection
from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.money import format_usd
from skerry_fleets import membership, reasons, templates
from skerry_fleets.gangs import own_constraints
from skerry_fleets.listings import MOST_OFFERS, describe, new_offers
from skerry_fleets.model import Fleet, Host
from skerry_fleets.placement import Pass, Snapshot
from skerry_fleets.quotes import Question, Quotes
from skerry_fleets.scale_down import staying


def plan_own_hosts(spec: FleetSpec, hosts: Sequence[Host]) -> Plan:
    named = {member.address for member in membership.members_of(spec)}
    present = {host.instance.address for host in staying(hosts)}
    leaving = len(present - named)
    message = f"It would enrol {_counted(len(named - present), 'host')}, and rent nothing."
    return Plan(
        fleet=spec.name,
        outcome=plan_pb2.PLAN_OUTCOME_REUSE,
        message=message + _giving_up(leaving),
        release_count=leaving,
    )


def as_applied(
    project: str, spec: FleetSpec, known: Fleet | None, hosts: Sequence[Host], now: datetime
) -> Snapshot:
    fleet = templates.with_template(known or Fleet("", project, spec.name, "", now), spec, hosts)
    conformed = zip(hosts, templates.conform_machines(fleet, hosts, now), strict=True)
    return Snapshot(now, [fleet], [replace(h, fleet=fleet, instance=new) for h, new in conformed])


def question(applied: Snapshot) -> Question:
    (fleet,) = applied.fleets
    return Question(
        own_constraints(fleet, applied.hosts), [fleet], frozenset([fleet.id]), limit=MOST_OFFERS
    )


def plan_rented(applied: Snapshot, before: Sequence[Host], quotes: Quotes) -> Plan:
    (fleet,) = applied.fleets
    quote, walk = quotes.of(question(applied).run, fleet), Pass(applied, quotes)
    launches = walk.launches
    plan = Plan(
        fleet=fleet.name,
        offers=new_offers(quote, may_grow=True),
        total_offers=quote.total_offers if quote else 0,
        catalogs=quotes.catalogs,
        launch_count=len(launches),
        release_count=len(staying(before)) - len(staying(applied.hosts)),
    )
    held = [slot.host for slot in walk.capacity.of_fleet(fleet.id)]
    plan.hourly_usd = format_usd(sum(host.instance.rate_nanos for host in staying(held)))
    if quote and quote.miss.reason:
        miss = quote.miss
        plan.rejections.append(
            Rejection(fleet=fleet.name, reason=miss.reason, message=miss.message)
        )
    if launches:
        plan.outcome = plan_pb2.PLAN_OUTCOME_LAUNCH
        plan.message = f"It would rent {len(launches)} x {describe(launches[0].offer)}."
    elif wanted := templates.pending_count(fleet, applied.hosts):
        is_passing = not plan.rejections or reasons.most_hopeful(plan.rejections)
        plan.outcome = plan_pb2.PLAN_OUTCOME_WAIT
        until = "" if is_passing else ", which no offer fits"
        plan.message = f"It would wait for {_counted(wanted, 'machine')}{until}."
    else:
        plan.outcome = plan_pb2.PLAN_OUTCOME_REUSE
        plan.message = "It would rent nothing until a run needs a machine."
    plan.message += _giving_up(plan.release_count)
    return plan


def _giving_up(count: int) -> str:
    return f" It would give up {_counted(count, 'instance')}, once empty." if count else ""


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
