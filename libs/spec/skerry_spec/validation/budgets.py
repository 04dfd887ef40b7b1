"""A budget's name, limit and user."""

from skerry.metering.v1.budgets_pb2 import BudgetSpec
from skerry_spec.validation import rules
from skerry_spec.validation.rules import Violations


def budget_violations(spec: BudgetSpec) -> Violations:
    yield from rules.required("", spec, name="monthly", limit="500")
    yield from rules.fields(
        "", spec, {"name": rules.name, "limit": rules.money, "user": rules.name}
    )
