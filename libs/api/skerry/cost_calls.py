"""The methods of `Client` that are about money."""

import contextlib
from collections.abc import Generator, Iterable
from datetime import datetime

from skerry.calls import Calls, configure
from skerry.errors import UnavailableError
from skerry.fleets.v1.fleets_pb2 import VerifyCostsRequest
from skerry.fleets.v1.fleets_pb2_grpc import FleetServiceStub
from skerry.metering.v1 import budgets_pb2 as budgets
from skerry.metering.v1 import metering_pb2 as costs
from skerry.metering.v1.budgets_pb2_grpc import BudgetServiceStub
from skerry.metering.v1.metering_pb2_grpc import CostServiceStub

_AUDIT_SECONDS = 600
_MOST_PER_CALL = 1000


class CostCalls(Calls):
    def get_run_costs(self, run_ids: Iterable[str]) -> list[costs.RunCost]:
        """Return what each run has cost so far, in the order of the IDs."""
        if isinstance(run_ids, str):
            raise TypeError("run_ids is a list of IDs, not one ID")
        ids = list(run_ids)
        found: list[costs.RunCost] = []
        for start in range(0, len(ids), _MOST_PER_CALL):
            request = costs.BatchGetRunCostsRequest(
                project=self.project, run_ids=ids[start : start + _MOST_PER_CALL]
            )
            found += self._connection.call(
                lambda channel: CostServiceStub(channel).BatchGetRunCosts, request
            ).costs
        return found

    def get_cost_report(
        self,
        by: str = "run",
        start: datetime | None = None,
        end: datetime | None = None,
        *,
        all_projects: bool = False,
        limit: int = 0,
    ) -> costs.CostReport:
        """`by` is run, user, project, fleet, backend, gpu, day, tag or `tag:KEY`."""
        grouping, _, tag = by.partition(":")
        request = costs.GetCostReportRequest(
            project=self.project,
            all_projects=all_projects,
            group_by=costs.CostGrouping.Value(f"COST_GROUPING_{grouping.upper()}"),
            tag=tag,
            limit=limit,
        )
        _set_period(request, start, end)
        return self._connection.call(
            lambda channel: CostServiceStub(channel).GetCostReport, request
        )

    def export_costs(
        self,
        start: datetime | None = None,
        end: datetime | None = None,
        *,
        all_projects: bool = False,
    ) -> Generator[str, None, None]:
        """Yield a CSV file with the columns of FOCUS 1.2, in pieces."""
        request = costs.ExportCostsRequest(project=self.project, all_projects=all_projects)
        _set_period(request, start, end)
        chunks = self._connection.stream(
            lambda channel: CostServiceStub(channel).ExportCosts, request
        )
        header = None
        with contextlib.closing(chunks):
            for chunk in chunks:
                if chunk.text == header:  # The stream was begun again, and rows would count twice.
                    raise UnavailableError(
                        "The export was cut short by a restart. Export it again."
                    )
                header = header or chunk.text
                yield chunk.text

    def verify_costs(self) -> costs.CostAudit:
        request = VerifyCostsRequest(project=self.project)
        return self._connection.call(
            lambda channel: FleetServiceStub(channel).VerifyCosts, request, seconds=_AUDIT_SECONDS
        )

    def apply_budget(self, spec: budgets.BudgetSpec | str) -> budgets.Budget:
        request = budgets.ApplyBudgetRequest(project=self.project)
        configure(request, spec)
        return self._connection.call(
            lambda channel: BudgetServiceStub(channel).ApplyBudget, request
        )

    def list_budgets(self) -> list[budgets.Budget]:
        request = budgets.ListBudgetsRequest(project=self.project)
        reply = self._connection.call(
            lambda channel: BudgetServiceStub(channel).ListBudgets, request
        )
        return list(reply.budgets)

    def delete_budget(self, name: str) -> None:
        request = budgets.DeleteBudgetRequest(project=self.project, name=name)
        self._connection.call(lambda channel: BudgetServiceStub(channel).DeleteBudget, request)


def _set_period(
    request: costs.GetCostReportRequest | costs.ExportCostsRequest,
    start: datetime | None,
    end: datetime | None,
) -> None:
    if start:
        request.start_time.FromDatetime(start)
    if end:
        request.end_time.FromDatetime(end)
