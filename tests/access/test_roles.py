"""What each role may do, and what one project can learn of another."""

import pytest

from skerry.common.v1.access_pb2 import ROLE_ADMIN, ROLE_MEMBER, ROLE_VIEWER
from skerry.offers.v1.offers_pb2 import REJECTION_REASON_PERMISSION
from tests.access.methods import PUBLIC, call, front_door, request_for
from tests.access.team import ask_every_service, refused
from tests.support.serving import App
from tests.support.system import task

# Stated here, and not read from the rules, so that loosening a rule fails a test.
OUTSIDER = {
    *("GetCurrentUser", "ListUsers", "ListProjects", "GetSshAccess"),
    *("CreateToken", "ListTokens", "RevokeToken", "AddSshKey", "ListSshKeys", "DeleteSshKey"),
}
VIEWER = OUTSIDER | {
    *("GetRun", "ListRuns", "WatchRun", "ListJobs", "ListAttempts", "StreamLogs", "ListEvents"),
    *("ListSecrets", "GetFleet", "ListFleets", "WatchFleet", "BatchGetRunCosts", "ListMembers"),
    *(
        "PlanRun",
        "ExplainRun",
        "PlanFleet",
        "ListOffers",
        "ListRevisions",
        "ListJobMetrics",
        "GetCostReport",
        "ExportCosts",
        "ListBudgets",
        "ListBackends",
    ),
}
MEMBER = VIEWER | {
    *("ApplyRun", "StopRun", "SetSecret", "DeleteSecret", "GetUploadLimits", "WriteUpload"),
    *("RollbackRun", "VerifyCosts"),
}
ADMIN = MEMBER | {"ApplyFleet", "DeleteFleet", "SetMember", "RemoveMember"}
ADMIN |= {"ApplyBudget", "DeleteBudget", "ListAuditEvents"}


def statuses(system, token, project):
    """Each public method's answer to a request that names only the project."""
    with front_door(system) as door:
        return {
            method.name: call(door, method, token, request_for(method, project=project)).code
            for method in PUBLIC
        }


@pytest.mark.parametrize(
    ("role", "allowed"),
    [(None, OUTSIDER), (ROLE_VIEWER, VIEWER), (ROLE_MEMBER, MEMBER), (ROLE_ADMIN, ADMIN)],
)
def test_a_role_opens_its_calls_in_its_project_and_no_others(team, role, allowed):
    project = team.project()
    _, client = team.user(role, project)

    for where, expected in [(project, allowed), ("main", OUTSIDER), ("absent", OUTSIDER)]:
        answers = statuses(team.system, client.token, where)
        assert {name for name in answers if answers[name] != "PERMISSION_DENIED"} == expected
        assert not {"INTERNAL", "UNAUTHENTICATED", "UNIMPLEMENTED"} & set(answers.values())


def test_a_plan_shows_no_fleet_of_another_project_even_when_named(team):
    _, other = team.user(ROLE_ADMIN, team.project())

    for fleets in ([], ["local"], ["main/local"]):
        plan = other.plan_run(task("true", fleets=fleets))
        assert (plan.fleet, list(plan.offers)) == ("", [])
        assert [one.fleet for one in plan.rejections] == [""]


def test_a_plan_is_for_the_user_who_asks(team):
    _, member = team.user(ROLE_MEMBER)

    assert team.admin.plan_run(task("true")).fleet == "local"
    (rejection,) = member.plan_run(task("true")).rejections
    assert (rejection.fleet, rejection.reason) == ("local", REJECTION_REASON_PERMISSION)


def test_a_member_cannot_start_replicas_of_an_admins_service_on_the_local_fleet(team):
    _, member = team.user(ROLE_MEMBER)
    with App(team.system) as app:
        app.roll()
        app.roll({"VERSION": "v2"})

        member.apply_run(app.text())  # Which changes nothing.
        with refused("NO_FLEET_FITS"):
            member.apply_run(app.text(replicas=2))
        with refused("NO_FLEET_FITS"):
            member.rollback_run(app.name)

        assert app.settled(1).revision == 2
        app.apply(replicas=2)
        team.admin.rollback_run(app.name)
        assert app.settled(2).revision == 1


def test_each_change_of_membership_is_in_force_everywhere_when_its_call_returns(team):
    for _ in range(5):
        project = team.project()
        name, client = team.user(ROLE_MEMBER, project)
        assert ask_every_service(client) == {""}
        client.set_secret("A", "b")

        team.admin.set_member(name, ROLE_VIEWER, project)
        with refused("PERMISSION_DENIED"):
            client.set_secret("A", "b")

        team.admin.remove_member(name, project)
        assert ask_every_service(client) == {"PERMISSION_DENIED"}
    with refused("MEMBER_NOT_FOUND"):
        team.admin.remove_member(name, project)
