"""Costs as CSV, with the columns of the FinOps Open Cost and Usage Specification 1.2."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Final

from skerry.metering.v1.budgets_pb2 import BUDGET_PERIOD_MONTH
from skerry.money import format_usd
from skerry_chassis.charging import MICROS_PER_HOUR, WHOLE_PPB
from skerry_metering.ledger import Slice, Span
from skerry_metering.periods import Period, calendar_period

_COSTS: Final = ("BilledCost", "ContractedCost", "EffectiveCost", "ListCost")
_COLUMN_NAMES: Final = """
    BillingAccountId BillingAccountName BillingCurrency BillingPeriodEnd BillingPeriodStart
    ChargeCategory ChargeClass ChargeDescription ChargeFrequency ChargePeriodEnd ChargePeriodStart
    ConsumedQuantity ConsumedUnit InvoiceIssuerName PricingQuantity PricingUnit ProviderName
    PublisherName RegionId RegionName ResourceId ResourceName ResourceType ServiceCategory
    ServiceName SubAccountId SubAccountName Tags x_AttemptId x_Estimated x_Fleet x_GpuHours
    x_GpuModel x_InstanceId x_InstanceName x_User
"""
COLUMNS: Final = (*_COSTS, *_COLUMN_NAMES.split())
_FORMULA_STARTS: Final = ("=", "+", "-", "@", "\t", "\r", "\n")
# The format has whole seconds, so an end is rounded up.
_ALMOST_A_SECOND: Final = timedelta(microseconds=999_999)

Row = dict[str, str]


def rows_of(spans: Sequence[Span], day: Period, now: datetime) -> Iterator[Row]:
    """A row for each attempt, and one for what no attempt held of each instance."""
    parts = [
        (span, part)
        for span in sorted(spans, key=lambda span: (span.start_time, span.id))
        for part in span.slices(day.start, day.end if span.end_time else min(day.end, now))
    ]
    held: Counter[str] = Counter()
    held_time: Counter[str] = Counter()
    for span, part in parts:
        if span.run_id:
            held[span.instance_id] += part.cost_nanos
            held_time[span.instance_id] += part.micros * span.share_ppb // WHOLE_PPB
            yield _row(span, part, part.micros * span.share_ppb // WHOLE_PPB)
    instances: dict[str, list[tuple[Span, Slice]]] = {}
    for span, part in parts:
        if not span.run_id:
            instances.setdefault(span.instance_id, []).append((span, part))
    for instance_id, own in instances.items():
        idle = sum(part.cost_nanos for _, part in own) - held[instance_id]
        whole = own[0][1]._replace(end_time=own[-1][1].end_time, cost_nanos=idle)
        yield _row(own[-1][0], whole, max(0, whole.micros - held_time[instance_id]))


def as_csv(rows: Iterable[Row], *, with_header: bool = False) -> str:
    writer = csv.DictWriter(out := io.StringIO(), COLUMNS)
    if with_header:
        writer.writeheader()
    writer.writerows(
        {name: _as_text(cell) if name not in _COSTS else cell for name, cell in row.items()}
        for row in rows
    )
    return out.getvalue()


def _as_text(cell: str) -> str:
    return (
        f"'{cell}"
        if cell.startswith(_FORMULA_STARTS) or cell.lstrip().startswith(_FORMULA_STARTS)
        else cell
    )


def _row(span: Span, part: Slice, instance_micros: int) -> Row:
    month, hours = calendar_period(BUDGET_PERIOD_MONTH, part.start_time), _hours(instance_micros)
    provider = span.backend or "Own hosts"
    what = f"Run {span.run_name} on" if span.run_id else "Idle time of"
    return {
        **dict.fromkeys(_COSTS, format_usd(part.cost_nanos)),
        **dict.fromkeys(("BillingAccountId", "BillingAccountName"), provider),
        **dict.fromkeys(("InvoiceIssuerName", "ProviderName", "PublisherName"), provider),
        **dict.fromkeys(("ConsumedQuantity", "PricingQuantity"), hours),
        **dict.fromkeys(("ConsumedUnit", "PricingUnit"), "Hours"),
        **dict.fromkeys(("RegionId", "RegionName"), span.region),
        **dict.fromkeys(("SubAccountId", "SubAccountName"), span.project),
        "BillingCurrency": "USD",
        "BillingPeriodStart": _instant(month.start),
        "BillingPeriodEnd": _instant(month.end),
        "ChargeCategory": "Usage",
        "ChargeDescription": f"{what} instance {span.instance}, estimated at its list price",
        "ChargeFrequency": "Usage-Based",
        "ChargePeriodStart": _instant(part.start_time),
        "ChargePeriodEnd": _instant(part.end_time + _ALMOST_A_SECOND),
        "ResourceId": span.run_id or span.instance_id,
        "ResourceName": span.run_name or span.instance,
        "ResourceType": "Run" if span.run_id else "Idle Instance",
        "ServiceCategory": "Compute",
        "ServiceName": "Skerry",
        "Tags": span.tags,
        "x_AttemptId": span.id if span.run_id else "",
        "x_Estimated": str(span.end_estimated).lower(),
        "x_Fleet": span.fleet,
        "x_GpuHours": _hours(part.micros * span.gpu_count),
        "x_GpuModel": span.gpu_model,
        "x_InstanceId": span.instance_id,
        "x_InstanceName": span.instance,
        "x_User": span.user_name if span.run_id else "",
    }


def _instant(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


def _hours(micros: int) -> str:
    return f"{micros / MICROS_PER_HOUR:.9f}"
