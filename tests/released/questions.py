"""What a release is asked before its backup. What is bound to change is left out of the answers."""

from datetime import timedelta

from tests.released.answers import ask

RUNS, ACCESS = "runs.v1.RunService/", "gateway.v1.AccessService/"
COSTS, FLEETS = "metering.v1.CostService/", "fleets.v1.FleetService/"
_GROUPINGS = ("RUN", "USER", "PROJECT", "FLEET", "BACKEND", "GPU", "TAG", "DAY")
_OF_AN_ACTIVE_RUN = ("id", "name", "project", "user", "type", "revision", "spec", "create_time")
_OF_AN_INSTANCE = ("id", "name", "price_usd", "address", "offer")
_OF_A_BUDGET = ("name", "project", "spec")
_PASSING = ("hourly_usd", "token_count", "signed_caller")


class Interview:
    def __init__(self, door, tokens):
        self._door, self._tokens = door, tokens
        self.answers = []

    def ask(self, call, token="admin", may_grow=False, **request):
        answer = ask(self._door, self._tokens[token], call, request)
        assert token != "admin" or "refused" not in answer, (call, request, answer)
        question = {"call": call, "token": token, "request": request, "may_grow": may_grow}
        self.answers.append({**question, "answer": _lasting(answer)})
        return answer

    def apply(self, call, **request):
        """When the call is repeated, its `request_id` must find what it made now."""
        made = self.ask(call, **request)
        self.answers[-1]["answer"] = {"id": made["id"]}

    def cover_all(self, settled_time):
        """No run that is still active had begun at `settled_time`."""
        for token in self._tokens:
            self.ask(ACCESS + "GetCurrentUser", token)
            self.ask(RUNS + "ListRuns", token, project="lab")
        for call in ("ListUsers", "ListSshKeys", "ListSigningKeys"):
            self.ask(ACCESS + call)
        for call in ("ListTokens", "ListAllAuditEvents"):
            self.ask(ACCESS + call, may_grow=True)
        self.ask(ACCESS + "GetSshAccess")
        del self.answers[-1]["answer"]["address"]
        for project in self.ask(ACCESS + "ListProjects")["projects"]:
            self._cover_project(project["name"])
        period = {
            "start_time": (settled_time - timedelta(days=2)).isoformat(),
            "end_time": settled_time.isoformat(),
            "all_projects": True,
        }
        for grouping in _GROUPINGS:
            self.ask(COSTS + "GetCostReport", group_by=f"COST_GROUPING_{grouping}", **period)
        self.ask(COSTS + "ExportCosts", **period)

    def _cover_project(self, project):
        self.ask(ACCESS + "ListMembers", project=project)
        self.ask("runs.v1.SecretService/ListSecrets", project=project)
        self.ask("metering.v1.BudgetService/ListBudgets", project=project)
        for fleet in self.ask(FLEETS + "ListFleets", project=project)["fleets"]:
            self.ask(FLEETS + "GetFleet", project=project, name=fleet["name"])
        for run in self.ask(RUNS + "ListRuns", project=project)["runs"]:
            self._cover_run(project, run["id"])

    def _cover_run(self, project, id_):
        which = {"project": project, "name": id_}
        run = self.ask(RUNS + "GetRun", **which)
        is_active = "finish_time" not in run
        self.ask(RUNS + "ListRevisions", **which)
        self.ask(RUNS + "ListEvents", may_grow=is_active, **which)
        if is_active:
            return
        self.ask(COSTS + "BatchGetRunCosts", project=project, run_ids=[id_])
        self.ask("metering.v1.MetricService/ListJobMetrics", project=project, run_id=id_)
        for job in run["jobs"]:
            for attempt in job["attempts"]:
                place = {"replica": job["replica"], "node": job["node"]}
                self.ask(RUNS + "StreamLogs", attempt=attempt["number"], **place, **which)


def _lasting(value):
    if isinstance(value, list):
        return [_lasting(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = [key for key in value if key not in _PASSING]
    if "jobs" in value and "status" in value and "finish_time" not in value:
        kept = _OF_AN_ACTIVE_RUN
    elif "reachable" in value:
        kept = _OF_AN_INSTANCE
    elif "spent_usd" in value:
        kept = _OF_A_BUDGET
    return {key: _lasting(value[key]) for key in kept if key in value}
