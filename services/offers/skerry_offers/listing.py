"""A page of offers, or of their groups."""

from skerry.common.v1.policies_pb2 import SPOT_POLICY_AUTO
from skerry.offers.v1.offers_pb2 import Constraints, ListOffersRequest, ListOffersResponse
from skerry_chassis.errors import invalid
from skerry_chassis.paging import Page
from skerry_offers.search import Search
from skerry_offers.table import Table


def list_offers(search: Search, request: ListOffersRequest) -> ListOffersResponse:
    wanted, table = Constraints(), search.filters.table
    wanted.CopyFrom(request.constraints)
    wanted.spot_policy = wanted.spot_policy or SPOT_POLICY_AUTO
    page = Page(request, "", request.project, wanted.SerializeToString(), list(request.group_by))
    rows, miss = search.find(wanted)
    reply = ListOffersResponse(total_offers=rows.bit_count(), miss=miss)
    start = _position_after(table, page.after)
    if request.group_by:
        groups = {at: group for at, group in search.groups(rows, request.group_by) if at >= start}
        found = list(groups)
    else:
        found = table.first(rows & ~table.rows_before(start), page.fetch)
    positions, reply.next_page_token = page.cut(found, lambda at: _bookmark(table, at))
    asks = [wanted] if wanted.resources.HasField("disk") or wanted.availability_zones else []
    for position in positions:
        offer = search.offer(position, asks)
        if request.group_by:
            groups[position].cheapest.CopyFrom(offer)
            reply.groups.append(groups[position])
        else:
            reply.offers.append(offer)
    return reply


def _bookmark(table: Table, position: int) -> str:
    """A price and a count among its equals, which still mean something in a newer catalog."""
    rate = table.rates[position]
    return f"{rate} {position - table.rates.searchsorted(rate)}"


def _position_after(table: Table, bookmark: str) -> int:
    if not bookmark:
        return 0
    try:
        rate, passed = (min(abs(int(word)), 2**62) for word in str(bookmark).split())
    except ValueError:
        raise invalid("page_token", "is not from this list; pass its `next_page_token`") from None
    first, end = (int(table.rates.searchsorted(rate + step)) for step in (0, 1))
    return min(first + passed + 1, end)
