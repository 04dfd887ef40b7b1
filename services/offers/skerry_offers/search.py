"""Answering a question from one table and one set of marks."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Final

import numpy as np

from skerry.money import format_usd
from skerry.offers.v1 import internal_pb2 as match
from skerry.offers.v1 import offers_pb2 as offers
from skerry.offers.v1.offers_pb2 import Availability, Constraints, Miss, Offer, OfferGroup
from skerry_chassis.backends import BackendSettings, closed_to
from skerry_chassis.clouds import picks_zone
from skerry_offers import misses
from skerry_offers.filters import Filters
from skerry_offers.marks import MARK_SECONDS, Mark, Marks, Target
from skerry_offers.matching import Check, Matcher, disk_for, passing, search_checks
from skerry_offers.prices import Prices
from skerry_offers.table import DEFAULT_DISK_GB, Flags, Rows, Site
from skerry_spec import fitting

MOST_LISTED: Final = 1000
_FAILURES: Final[dict[int, tuple[offers.RejectionReason.ValueType, str]]] = {
    offers.AVAILABILITY_NO_CAPACITY: (offers.REJECTION_REASON_NO_CAPACITY, "been out of stock"),
    offers.AVAILABILITY_NO_QUOTA: (offers.REJECTION_REASON_NO_QUOTA, "been beyond the quota"),
    offers.AVAILABILITY_FAILED: (offers.REJECTION_REASON_LAUNCH_FAILED, "failed to start"),
}
_SOLD_OUT: Final = Mark(0, offers.AVAILABILITY_NO_CAPACITY, "")


class Search:
    def __init__(
        self,
        filters: Filters,
        marks: Marks,
        unread: Sequence[BackendSettings],
        sold_out: Rows = 0,
        backends: Sequence[BackendSettings] = (),
    ) -> None:
        """`unread` are the backends that have no catalog. `sold_out` is by providers' own word."""
        self.sold_out = sold_out
        self.filters = filters
        self.marks = marks
        self._table = filters.table
        self._unread = unread
        self._limited = [one for one in backends if one.projects]
        self._mark_list = list(marks.values())
        self._mark_of = self._place_marks() if marks else None
        marked = 0 if self._mark_of is None else self._table.rows_where(self._mark_of > 0)
        self._unmarked = self._table.everything ^ (marked | sold_out)

    def answer(self, request: match.MatchOffersRequest) -> match.MatchOffersResponse:
        reply = match.MatchOffersResponse()
        for demand in request.demands:
            self._match_demand(demand, request.fleets, reply.demands.add())
        return reply

    def find(self, wanted: Constraints, project: str = "") -> tuple[Rows, Miss | None]:
        checks = search_checks(self.filters, wanted)
        rows = passing(self._open_to(project), checks)
        return rows, None if rows else self._miss(checks, [wanted], project, to_rent=False)

    def prices(self, wanted: Sequence[Constraints]) -> Prices:
        return self.filters.prices(disk_for(wanted))

    def offer(self, position: int, wanted: Sequence[Constraints] = ()) -> Offer:
        """With what the catalog leaves open settled as `wanted` asks."""
        offer = self.prices(wanted).offer(position)
        if mark := self._mark_on(position):
            offer.available, offer.availability = False, Availability.ValueType(mark.availability)
        if wanted and not offer.disk_gb:
            offer.disk_gb = fitting.chosen_disk(wanted) / fitting.GB
        elif self._table.extras[self._table.extras_of[position]].disk_nanos:
            offer.disk_gb = DEFAULT_DISK_GB
        if not offer.zone and (zones := fitting.zones_for(wanted, offer.region)):
            offer.zone = zones[0]
            if picks_zone(offer.backend_type):
                offer.fallback_zones.extend(zones[1:])
        caps = [fitting.price_cap(one) for one in wanted if one.max_price_usd]
        if caps and offer.spot and picks_zone(offer.backend_type):
            offer.max_price_usd = format_usd(min(caps))
        return offer

    def groups(self, rows: Rows, by: Sequence[int], prices: Prices) -> list[tuple[int, OfferGroup]]:
        """Each with the position of its cheapest offer, in that order, and without that offer."""
        table, positions = self._table, self._table.positions(rows)
        positions = positions.take(prices.rates(positions).argsort(kind="stable"))
        pairs = table.gpus_of.take(table.hardware_of.take(positions)) * len(table.sites)
        pairs += table.site_of.take(positions)
        distinct, firsts, counts = np.unique(pairs, return_index=True, return_counts=True)
        lasts = len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1]
        members = defaultdict(list)
        for member, pair in enumerate(distinct.tolist()):
            gpus_at, site_at = divmod(pair, len(table.sites))
            members[self._group_key(gpus_at, site_at, by)].append(member)
        groups = []
        for key, own in members.items():
            most = format_usd(prices.rate(positions[lasts[own].max()]))
            group = OfferGroup(key=key, offer_count=int(counts[own].sum()), highest_price_usd=most)
            groups.append((int(positions[firsts[own].min()]), group))
        return sorted(groups, key=lambda pair: (prices.rate(pair[0]), pair[0]))

    def _group_key(self, gpus_at: int, site_at: int, by: Sequence[int]) -> str:
        gpus, site = self._table.gpus[gpus_at], self._table.sites[site_at]
        memory = f":{round(gpus.memory_gb, 1):g}GB" if gpus.memory_gb else ""
        words: dict[int, str] = {
            offers.OFFER_GROUPING_GPU: f"{gpus.name}{memory}" or "none",
            offers.OFFER_GROUPING_BACKEND: site.backend,
            offers.OFFER_GROUPING_REGION: site.region,
        }
        return " ".join(words[grouping] for grouping in by)

    def _match_demand(
        self, demand: match.Demand, fleets: Sequence[match.FleetTemplate], reply: match.DemandMatch
    ) -> None:
        run = demand.run if demand.HasField("run") else None
        matcher, found, bids = Matcher(self.filters, run), [], []
        for number, candidate in enumerate(demand.candidates):
            fleet = fleets[candidate.fleet]
            checks = matcher.checks(fleet.constraints, fleet.blocks)
            rows = passing(self._open_to(fleet.project), checks)
            wanted = [fleet.constraints] if run is None else [run, fleet.constraints]
            answer = reply.candidates.add(total_offers=rows.bit_count())
            if not rows:
                answer.miss.CopyFrom(self._miss(checks, wanted, fleet.project, to_rent=True))
            elif not (available := rows & self._unmarked):
                answer.miss.CopyFrom(self._stock_out(rows))
            elif candidate.competes:
                prices = self.prices(wanted)
                bids.append((prices.rate(prices.first(available, 1)[0]), number))
            found.append((rows, wanted))
        winner = min(bids)[1] if bids else None
        for number, (rows, wanted) in enumerate(found):
            is_listed = demand.candidates[number].listed or number == winner
            limit = min(demand.limit, MOST_LISTED) if is_listed else 1
            reply.candidates[number].offers.extend(self._listing(rows, limit, wanted))
        if run is not None and demand.outside_limit and not any(rows for rows, _ in found):
            self._look_outside(matcher, demand, reply)

    def _listing(self, rows: Rows, limit: int, wanted: Sequence[Constraints]) -> list[Offer]:
        available, prices = rows & self._unmarked, self.prices(wanted)
        positions = prices.first(available, limit)
        positions += prices.first(rows ^ available, limit - len(positions))
        return [self.offer(position, wanted) for position in positions]

    def _look_outside(
        self, matcher: Matcher, demand: match.Demand, reply: match.DemandMatch
    ) -> None:
        """As in a fleet that asks for nothing: whole machines if any will do, or else shares."""
        run, limit = demand.run, min(demand.outside_limit, MOST_LISTED)
        open_fleet = Constraints(spot_policy=run.spot_policy)
        for to_rent in (True, False):
            for blocks in (1, fitting.SHARED):
                checks = matcher.checks(open_fleet, blocks, to_rent=to_rent)
                if rows := passing(self._open_to(demand.project), checks):
                    reply.outside.extend(self._listing(rows, limit, [run]))
                    return
        reply.outside_miss.CopyFrom(self._miss(checks, [run], demand.project, to_rent=False))

    def _open_to(self, project: str) -> Rows:
        closed = closed_to(self._limited, project)
        return self.filters.backends_but(closed) if closed else self._table.everything

    def _miss(
        self, checks: list[Check], wanted: Sequence[Constraints], project: str, *, to_rent: bool
    ) -> Miss:
        unread = [
            one.name
            for one in self._unread
            if (one.launches or not to_rent)
            and one.is_open_to(project)
            and all(
                fitting.allows(ask.backends, one.name) or fitting.allows(ask.backends, one.type)
                for ask in wanted
            )
        ]
        usable = self._open_to(project)
        miss = misses.explain_closed(self._table, checks, usable, project)
        if miss is None and usable:
            miss = misses.explain(self.prices(wanted), checks, usable)
        if unread:
            unknown = f"Backend {', '.join(unread)} has no catalog now; `skerry offers` says why."
            message = f"{unknown} In the others: {miss.message}" if miss else unknown
            return Miss(reason=offers.REJECTION_REASON_NO_CATALOG, message=message)
        none = "No backend that it may use has an offer. See `backends` in config.yml."
        return miss or Miss(reason=offers.REJECTION_REASON_BACKEND, message=none)

    def _stock_out(self, rows: Rows) -> Miss:
        """A failure comes before a lack of stock, since waiting may not mend it."""
        failed = rows & self._failed
        position = self._table.cheapest(failed or rows)
        mark = self._mark_on(position) or Mark(0, offers.AVAILABILITY_FAILED, "")
        reason, what = _FAILURES[mark.availability]
        which = "Every machine that fits has"
        if failed not in (0, rows):
            which = "No machine that fits can be had, and some have"
        remedy = f"Each is tried again after {MARK_SECONDS // 60} minutes. {mark.message}"
        message = (
            f"{which} just {what}, such as "
            f"{misses.describe(self._table.offer(position))}. "
            f"{'One is rented as soon as it is in stock.' if mark is _SOLD_OUT else remedy}"
        )
        return Miss(reason=reason, message=message.strip())

    @cached_property
    def _failed(self) -> Rows:
        if self._mark_of is None:
            return 0
        is_failure = [one.availability == offers.AVAILABILITY_FAILED for one in self._mark_list]
        return self._table.rows_where(np.array([False, *is_failure]).take(self._mark_of))

    def _mark_on(self, position: int) -> Mark | None:
        number = 0 if self._mark_of is None else self._mark_of[position]
        if number:
            return self._mark_list[number - 1]
        return _SOLD_OUT if self.sold_out and self._table.holds(self.sold_out, position) else None

    def _place_marks(self) -> "np.typing.NDArray[np.int16]":
        """For each row, the number of its mark from 1, or 0."""
        table = self._table
        placed = np.zeros(len(table.rates), np.int16)
        types = {name: number for number, name in enumerate(table.instance_types)}
        for number, target in enumerate(self.marks, 1):
            at_site = np.array([_covers(target, site) for site in table.sites], bool)
            if not target.instance_type:
                placed[at_site.take(table.site_of)] = number
                continue
            if target.gpu_name:
                rows = np.flatnonzero(self._at_least(target).take(table.hardware_of))
            else:
                rows = np.flatnonzero(table.type_of == types.get(target.instance_type, -1))
            placed[rows[at_site[table.site_of[rows]] & (table.is_spot[rows] == target.spot)]] = (
                number
            )
        return placed

    def _at_least(self, target: Target) -> Flags:
        """For each kind of hardware."""
        table = self._table
        is_model = np.array([one.name == target.gpu_name for one in table.gpus], bool)
        is_large = (table.gpu_count >= target.gpu_count) & (
            table.cpu_milli >= round(target.cpus * 1000)
        )
        flags: Flags = is_model.take(table.gpus_of) & is_large
        return flags


def _covers(target: Target, site: Site) -> bool:
    """A catalog that prices no zones apart has one row for them all."""
    in_zone = site.zone == target.zone or not site.zone or not target.zone
    is_there = not target.region or (site.region == target.region and in_zone)
    return site.backend == target.backend and is_there
