"""The one validation of a spec, whether it came from a file or over gRPC."""

from typing import Final

from skerry.metering.v1.budgets_pb2 import BudgetSpec
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec.kinds import Spec
from skerry_spec.problems import Report
from skerry_spec.validation.budgets import budget_violations
from skerry_spec.validation.contents import content_violations
from skerry_spec.validation.env import reference_violations
from skerry_spec.validation.fleets import fleet_violations
from skerry_spec.validation.rules import Violations
from skerry_spec.validation.runs import run_violations

MAX_SPEC_BYTES: Final = 1 << 20


def validate(spec: Spec) -> None:
    """Raise SpecError with all that is wrong. The spec is not changed."""
    report = Report()
    for field, message in violations(spec):
        report.add(field, message)
    report.raise_if_any()


def violations(spec: Spec) -> Violations:
    if spec.ByteSize() > MAX_SPEC_BYTES:
        yield "", "the spec is over the limit of 1 MiB; move long scripts and data out of it"
        return
    if isinstance(spec, BudgetSpec):
        yield from budget_violations(spec)
    else:
        yield from run_violations(spec) if isinstance(spec, RunSpec) else fleet_violations(spec)
    yield from reference_violations(spec)
    yield from content_violations("", spec)
