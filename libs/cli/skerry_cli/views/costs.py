"""Cost reports and budgets."""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, timedelta

from skerry.metering.v1.budgets_pb2 import Budget, BudgetAction, BudgetPeriod, BudgetSpec
from skerry.metering.v1.metering_pb2 import CostGroup, CostReport
from skerry_cli.output import Screen
from skerry_cli.views.charts import bar, sparkline
from skerry_cli.views.layout import Row, fields, table
from skerry_cli.views.values import ABSENT, cost, local_time, word

DAYS_DRAWN = 62


def cost_report(report: CostReport, by: str, screen: Screen) -> Iterator[str]:
    start, end = (
        f"{t.ToDatetime(UTC):%Y-%m-%d %H:%M}" for t in (report.start_time, report.end_time)
    )
    is_sampled = report.HasField("gpu_utilization_percent")
    yield from fields(
        [
            ("Period", f"{start} to {end} UTC"),
            ("Total", cost(report.total_usd)),
            ("Runs", cost(report.runs_usd)),
            ("Idle hosts", cost(report.idle_usd)),
            ("Idle GPUs", f"{cost(report.idle_gpus_usd)} of the runs' cost" * is_sampled),
            (
                "Estimated",
                f"{cost(report.estimated_usd)}, whose end was inferred"
                * bool(float(report.estimated_usd)),
            ),
            ("Now", f"{cost(report.hourly_usd)} an hour"),
            ("By day", _daily_chart(report, screen)),
        ],
        screen,
    )
    if report.groups:
        top = max(float(group.cost_usd) for group in report.groups)
        rows = [_group_row(group, top, screen) for group in report.groups]
        yield ""
        yield from table([by.upper(), "COST", "IDLE", "GPU-HOURS", "GPU USE", ""], rows, screen)
    if report.total_groups > len(report.groups):
        yield f"The first {len(report.groups):,} of {report.total_groups:,}. --limit shows more."


def budgets_table(budgets: Sequence[Budget], screen: Screen) -> Iterator[str]:
    rows = [
        Row(
            [
                one.name,
                one.spec.user or ABSENT,
                f"{cost(one.spec.limit_usd)} a {word(BudgetPeriod, one.spec.period)}",
                cost(one.spent_usd),
                cost(one.left_usd),
                word(BudgetAction, one.spec.action),
            ],
            _outlook(one),
        )
        for one in budgets
    ]
    return table(["NAME", "USER", "LIMIT", "SPENT", "LEFT", "ACTION"], rows, screen)


def budget_fields(spec: BudgetSpec) -> list[tuple[str, str]]:
    period = word(BudgetPeriod, spec.period) if spec.period else "month"
    return [
        ("Limit", f"{cost(spec.limit_usd)} a {period}"),
        ("Covers", f"the runs of {spec.user}" if spec.user else "the whole project"),
        ("Action", word(BudgetAction, spec.action) if spec.action else "block"),
    ]


def budget_left(budget: Budget) -> str:
    return f"{budget.name} has {cost(budget.left_usd)} left of {cost(budget.spec.limit_usd)}"


def _outlook(budget: Budget) -> str:
    if budget.percent_reached >= 100:
        return f"It is spent until {local_time(budget.period_end_time)}."
    if budget.HasField("exhaust_time"):
        rate, time = cost(budget.hourly_usd), local_time(budget.exhaust_time)
        return f"At {rate} an hour, it runs out at {time}."
    return ""


def _group_row(group: CostGroup, top: float, screen: Screen) -> Row:
    return Row(
        [
            group.key or "(none)",
            cost(group.cost_usd),
            cost(group.idle_usd) if float(group.idle_usd) else ABSENT,
            f"{group.gpu_hours:,.2f}" if group.gpu_hours else ABSENT,
            f"{group.gpu_utilization_percent:.0f}%"
            if group.HasField("gpu_utilization_percent")
            else ABSENT,
            bar(float(group.cost_usd), top, screen),
        ]
    )


def _daily_chart(report: CostReport, screen: Screen) -> str:
    costs = {date.fromisoformat(day.key): day.cost_usd for day in report.days}
    if not costs:
        return ""
    count = min(DAYS_DRAWN, (max(costs) - min(costs)).days + 1)
    days = [max(costs) - timedelta(days=back) for back in reversed(range(count))]
    peak = max((costs.get(day, "0") for day in days), key=float)
    chart = sparkline([float(costs.get(day, 0)) for day in days], float(peak), screen)
    return f"{chart} from {days[0]}, at most {cost(peak)}"
