"""A page of offers, or of their groups."""

from skerry.common.v1.policies_pb2 import SPOT_POLICY_AUTO
from skerry.offers.v1.offers_pb2 import Constraints, ListOffersRequest, ListOffersResponse
from skerry_chassis.errors import invalid
from skerry_chassis.paging import Page
from skerry_offers.prices import Prices
from skerry_offers.search import Search
from skerry_offers.table import Rows


def list_offers(search: Search, request: ListOffersRequest) -> ListOffersResponse:
    wanted, table = Constraints(), search.filters.table
    wanted.CopyFrom(request.constraints)
    wanted.spot_policy = wanted.spot_policy or SPOT_POLICY_AUTO
    page = Page(request, "", request.project, wanted.SerializeToString(), list(request.group_by))
    rows, miss = search.find(wanted, request.project)
    reply = ListOffersResponse(total_offers=rows.bit_count(), miss=miss)
    prices = search.prices([wanted])
    unseen = _rows_after(prices, page.after)
    if request.group_by:
        groups = {
            at: group
            for at, group in search.groups(rows, request.group_by, prices)
            if table.holds(unseen, at)
        }
        found = list(groups)
    else:
        found = prices.first(rows & unseen, page.fetch)
    positions, reply.next_page_token = page.cut(found, lambda at: _bookmark(prices, at))
    asks = [wanted] if wanted.resources.HasField("disk") or wanted.availability_zones else []
    for position in positions:
        offer = search.offer(position, asks)
        if request.group_by:
            groups[position].cheapest.CopyFrom(offer)
            reply.groups.append(groups[position])
        else:
            reply.offers.append(offer)
    return reply


def _bookmark(prices: Prices, position: int) -> str:
    """A price and a count among its equals, which still mean something in a newer catalog."""
    rate = prices.rate(position)
    return f"{rate} {(_equals(prices, rate) & prices.table.rows_before(position)).bit_count()}"


def _rows_after(prices: Prices, bookmark: str) -> Rows:
    table = prices.table
    if not bookmark:
        return table.everything
    try:
        rate, passed = (min(abs(int(word)), 2**62) for word in str(bookmark).split())
    except ValueError:
        raise invalid("page_token", "is not from this list; pass its `next_page_token`") from None
    equals = _equals(prices, rate)
    left = table.positions(equals)[passed + 1 :]
    dearer = table.everything ^ prices.at_most(rate)
    return dearer | (equals & ~table.rows_before(int(left[0])) if len(left) else 0)


def _equals(prices: Prices, rate: int) -> Rows:
    return prices.at_most(rate) ^ prices.at_most(rate - 1)
