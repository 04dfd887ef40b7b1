"""What rows cost with a disk of one size.

The table is sorted by price with the default disk. Another size moves all of a backend's rows by
one amount, so each part stays sorted, and only the parts need merging.
"""

from collections import defaultdict

import numpy as np

from skerry.money import format_usd
from skerry.offers.v1.offers_pb2 import Offer
from skerry_offers.table import DEFAULT_DISK_GB, Numbers, Rows, Table


class Prices:
    def __init__(self, table: Table, disk_gb: float = DEFAULT_DISK_GB) -> None:
        self.table = table
        shifts = [
            one.disk_rate_nanos(disk_gb) - one.disk_rate_nanos(DEFAULT_DISK_GB)
            for one in table.extras
        ]
        self._shifts = np.array(shifts, np.int64)
        self._parts: dict[int, Rows] = defaultdict(int)
        for shift, rows in zip(shifts, table.rows_of_extras, strict=True):
            self._parts[shift] |= rows

    def rate(self, position: int) -> int:
        return int(self.table.rates[position] + self._shifts[self.table.extras_of[position]])

    def rates(self, positions: Numbers) -> Numbers:
        table = self.table
        shifts: Numbers = self._shifts.take(table.extras_of.take(positions))
        return shifts + np.asarray(table.rates.take(positions), np.int64)

    def at_most(self, nanos: int) -> Rows:
        table, found = self.table, 0
        for shift, rows in self._parts.items():
            found |= rows & table.rows_before(int(table.rates.searchsorted(nanos - shift, "right")))
        return found

    def first(self, rows: Rows, limit: int) -> list[int]:
        """The cheapest. Equals keep the table's order."""
        if len(self._parts) == 1:
            return self.table.first(rows, limit)
        found = [at for part in self._parts.values() for at in self.table.first(rows & part, limit)]
        return sorted(found, key=lambda at: (self.rate(at), at))[: max(0, limit)]

    def offer(self, position: int) -> Offer:
        offer = self.table.offer(position)
        if len(self._parts) > 1:
            offer.price_usd = format_usd(self.rate(position))
        return offer
