"""What each role may do, and what one project can learn of another."""

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

import skerry.client  # Registers every public service's descriptors.
import skerry.uploads
from skerry import NotFoundError
from skerry.common.v1.access_pb2 import ROLE_ADMIN, ROLE_MEMBER, ROLE_VIEWER
from skerry.offers.v1.offers_pb2 import REJECTION_REASON_PERMISSION
from tests.access.team import ask_every_service, refused
from tests.support.system import task
from tests.support.tools import REPOSITORY
from tests.support.waiting import PATIENCE, until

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


def public_methods():
    data = (REPOSITORY / "libs/api" / skerry.__name__ / "public_api.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(data).file:
        for service in file.service:
            name = f"{file.package}.{service.name}"
            yield from descriptor_pool.Default().FindServiceByName(name).methods


def statuses(address, token, project):
    """Each public method's answer to a request that names only the project."""
    found = {}
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        for method in public_methods():
            request = message_factory.GetMessageClass(method.input_type)()
            if "project" in method.input_type.fields_by_name:
                request.project = project
            call = channel.unary_stream(f"/{method.containing_service.full_name}/{method.name}")
            replies = call(
                request.SerializeToString(),
                metadata=[("authorization", f"Bearer {token}")],
                timeout=PATIENCE,
            )
            try:
                list(replies)
            except grpc.RpcError as error:
                found[method.name] = error.code().name
            else:
                found[method.name] = "OK"
    return found


@pytest.mark.parametrize(
    ("role", "allowed"),
    [(None, OUTSIDER), (ROLE_VIEWER, VIEWER), (ROLE_MEMBER, MEMBER), (ROLE_ADMIN, ADMIN)],
)
def test_a_role_opens_its_calls_in_its_project_and_no_others(team, role, allowed):
    project = team.project()
    _, client = team.user(role, project)

    for where, expected in [(project, allowed), ("main", OUTSIDER), ("absent", OUTSIDER)]:
        answers = statuses(team.system.address, client.token, where)
        assert {name for name in answers if answers[name] != "PERMISSION_DENIED"} == expected
        assert not {"INTERNAL", "UNAUTHENTICATED", "UNIMPLEMENTED"} & set(answers.values())


def test_a_revoked_token_opens_nothing(team):
    issued = team.admin.create_token()
    team.admin.revoke_token(issued.record.id)

    assert set(statuses(team.system.address, issued.token, "main").values()) == {"UNAUTHENTICATED"}


def test_nothing_of_one_project_shows_in_another_even_by_id(team):
    team.admin.set_secret("KEPT", "in main")
    run = team.system.run(task("echo private"))
    until(lambda: float(team.admin.get_run_costs([run.id])[0].cost_usd or 0), "the run's cost")
    fleet = team.admin.get_fleet("local")
    project = team.project()
    name, other = team.user(ROLE_ADMIN, project)

    for listing in (other.list_runs, other.list_events, other.list_secrets, other.list_fleets):
        assert list(listing()) == []
    assert not float(other.get_run_costs([run.id])[0].cost_usd or 0)
    assert [each.name for each in other.list_projects()] == [project]
    assert [each.name for each in other.list_users()] == [name]
    assert [each.user for each in (*other.list_tokens(), *other.list_members())] == [name, name]
    for key in (run.id, run.name):
        for read in (other.list_jobs, other.list_attempts, other.list_events, other.stream_logs):
            with pytest.raises(NotFoundError):
                list(read(key))
    for call, key in [(other.get_fleet, fleet.id), (other.delete_secret, "KEPT")]:
        with pytest.raises(NotFoundError):
            call(key)

    # The client looks a run up first, so ask the other calls directly.
    ids = {"RunService": run.id, "FleetService": fleet.id}
    with grpc.insecure_channel(team.system.address, [("grpc.enable_http_proxy", 0)]) as channel:
        for method in public_methods():
            service = method.containing_service
            if service.name in ids and "name" in method.input_type.fields_by_name:
                kind = message_factory.GetMessageClass(method.input_type)
                request = kind(project=project, name=ids[service.name]).SerializeToString()
                call = channel.unary_stream(f"/{service.full_name}/{method.name}")
                with pytest.raises(grpc.RpcError) as caught:
                    list(call(request, PATIENCE, [("authorization", f"Bearer {other.token}")]))
                assert caught.value.code() is grpc.StatusCode.NOT_FOUND, method.name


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


def test_a_log_that_is_being_followed_says_no_more_to_a_former_member(team, tmp_path):
    name, viewer = team.user(ROLE_VIEWER)
    gate = tmp_path / "gate"
    run = team.system.start(task(f"echo before; until [ -e {gate} ]; do sleep .05; done; echo no"))
    chunks = viewer.stream_logs(run.id, follow=True)
    assert next(chunks).data.startswith(b"before")

    team.admin.remove_member(name)
    gate.touch()

    with refused("PERMISSION_DENIED"):
        next(chunks)
