"""The SQL for budgets."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sqlalchemy import bindparam, delete, func, select, text

from skerry.metering.v1.budgets_pb2 import Budget, BudgetAction, BudgetPeriod, BudgetSpec
from skerry_chassis import audit
from skerry_chassis.database import Database
from skerry_chassis.times import utc_now
from skerry_metering import report_store
from skerry_metering.ledger import Span
from skerry_metering.standings import Spending, standing
from skerry_metering.store import TOPIC
from skerry_metering.tables import budgets

MOST_BUDGETS = 100
_LONGEST_PERIOD = timedelta(days=31)

_ALL = select(budgets.c.project, budgets.c.packed_spec).order_by(budgets.c.project, budgets.c.name)
_OF_PROJECT = _ALL.where(budgets.c.project == bindparam("project"))
_TAKE_TURN = select(func.pg_advisory_xact_lock(func.hashtext("skerry:budgets")))
_OTHERS = select(func.count()).where(
    budgets.c.project == bindparam("project"), budgets.c.name != bindparam("name")
)
_DELETE = (
    delete(budgets)
    .where(budgets.c.project == bindparam("owner"), budgets.c.name == bindparam("key"))
    .returning(budgets.c.name)
)
_SPENDING = text("""
    SELECT project, CASE WHEN is_run THEN user_name ELSE '' END, day, sum(cost_nanos)
    FROM project_days WHERE project = ANY(CAST(:projects AS text[])) AND day >= :since
    GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
""")


@dataclass
class Assessment:
    budgets: list[Budget] = field(default_factory=list)
    next_change: datetime | None = None
    # Equal for two that differ only by the time that has passed.
    basis: list[object] = field(default_factory=list)


async def save(database: Database, project: str, spec: BudgetSpec) -> bool:
    """Returns whether the project had room for it."""
    key = {"project": project, "name": spec.name}
    async with database.transaction() as tx:
        await tx.execute(_TAKE_TURN)
        if (await tx.execute(_OTHERS, key))[0][0] >= MOST_BUDGETS:
            return False
        tx.upsert(budgets, [{**key, "packed_spec": spec.SerializeToString()}])
        tx.announce([TOPIC])
        audit.note(tx, project, "budget.apply", spec.name, _terms(spec))
    return True


def _terms(spec: BudgetSpec) -> str:
    period = BudgetPeriod.Name(spec.period).removeprefix("BUDGET_PERIOD_").lower()
    action = BudgetAction.Name(spec.action).removeprefix("BUDGET_ACTION_").lower()
    whose = f" for {spec.user}" if spec.user else ""
    return f"${spec.limit_usd} a {period}{whose}, then {action}"


async def remove(database: Database, project: str, name: str) -> bool:
    async with database.transaction() as tx:
        tx.announce([TOPIC])
        if deleted := await tx.execute(_DELETE, {"owner": project, "key": name}):
            audit.note(tx, project, "budget.delete", name)
    return bool(deleted)


async def assess(database: Database, project: str | None = None) -> Assessment:
    """Of one project's budgets, or of all."""
    stored = await database.execute(_OF_PROJECT if project else _ALL, {"project": project})
    if not stored:
        return Assessment()
    projects = sorted({row[0] for row in stored})
    closed: dict[str, list[Spending]] = defaultdict(list)
    accruing: dict[str, list[Span]] = defaultdict(list)
    async with report_store.snapshot(database) as tx:
        values = {"projects": projects, "since": (utc_now() - _LONGEST_PERIOD).date()}
        for owner, user, day, cost in await tx.execute(_SPENDING, values):
            closed[owner].append(Spending(user, day, int(cost)))
        for span in await report_store.open_spans(tx, projects):
            accruing[span.project].append(span)
    now = utc_now()
    found = [
        standing(owner, BudgetSpec.FromString(packed), closed[owner], accruing[owner], now)
        for owner, packed in stored
    ]
    basis: list[object] = [closed, {span for some in accruing.values() for span in some}]
    basis += [
        (one.spec, one.period_start_time, one.percent_reached, one.hourly_usd) for one, _ in found
    ]
    return Assessment([one for one, _ in found], min(time for _, time in found), basis)
