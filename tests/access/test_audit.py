"""Who did what."""

import json
from datetime import timedelta

from skerry.common.v1.access_pb2 import ROLE_ADMIN, ROLE_MEMBER
from skerry.common.v1.internal_pb2 import RecordAuditEventsRequest
from skerry.gateway.v1.gateway_pb2 import ListAuditEventsRequest
from skerry_chassis import audit
from skerry_chassis.sealing import Sealer
from skerry_chassis.times import utc_now
from skerry_gateway.identity import audit as audit_store
from skerry_gateway.identity.identities import Identities
from skerry_gateway.identity.servicers import AccessServicer
from tests.access.team import refused
from tests.support.system import task, unique_name
from tests.support.waiting import PATIENCE, until


def trail(client, count):
    def complete():
        return len(events := list(client.list_audit_events())) >= count and events

    return sorted(until(complete, "the audit events"), key=lambda one: one.time.ToNanoseconds())


def test_a_projects_changes_are_recorded_with_their_author_and_no_secret(team):
    project = team.project()
    name, lead = team.user(ROLE_ADMIN, project)
    other, _ = team.user()
    fleet = "{type: fleet, name: pool, nodes: 0..1}"

    lead.set_secret("TOKEN", "hush-hush")
    lead.delete_secret("TOKEN")
    with refused("SECRET_NOT_FOUND"):
        lead.delete_secret("TOKEN")
    for _ in range(2):
        lead.apply_fleet(fleet, request_id="once")
    lead.delete_fleet("pool", force=True)
    lead.apply_budget("{type: budget, name: monthly, limit: 500}")
    lead.delete_budget("monthly")
    lead.set_member(other, ROLE_MEMBER)
    lead.remove_member(other)

    events = trail(lead, 10)
    assert [(one.user, one.action, one.subject, one.detail) for one in events] == [
        ("admin", "project.create", project, ""),
        ("admin", "member.set", name, "as admin"),
        (name, "secret.set", "TOKEN", ""),
        (name, "secret.delete", "TOKEN", ""),
        (name, "fleet.apply", "pool", ""),
        (name, "fleet.delete", "pool", "by force"),
        (name, "budget.apply", "monthly", "$500.00 a month, then block"),
        (name, "budget.delete", "monthly", ""),
        (name, "member.set", other, "as member"),
        (name, "member.remove", other, ""),
    ]
    assert {one.token_id for one in events[2:]} == {next(lead.list_tokens()).id}
    assert "hush-hush" not in str(events)


def test_users_and_tokens_are_recorded_for_the_installation_and_outlive_their_user(team):
    name, user = team.user()
    issued = user.create_token()
    for _ in range(2):
        user.revoke_token(issued.record.id)
    first = next(user.list_tokens()).id
    team.admin.delete_user(name)

    events = list(team.admin.list_all_audit_events())

    assert [(one.user, one.action, one.subject) for one in events if name in str(one)] == [
        ("admin", "user.delete", name),
        (name, "token.revoke", issued.record.id),
        (name, "token.create", issued.record.id),
        ("admin", "token.create", first),
        ("admin", "user.create", name),
    ]
    assert issued.token not in str(events)
    assert (events[-1].user, events[-1].action) == ("", "token.create")


def test_a_change_that_the_gateway_cannot_hear_of_is_recorded_later(team):
    _, lead = team.user(ROLE_ADMIN, team.project())

    with team.system.frozen("agent-gateway"):
        lead.set_secret("LATE", "value")
        assert team.system.sql("SELECT FROM runs.work WHERE queue = 'audit'")

    assert [one.subject for one in trail(lead, 3) if one.action == "secret.set"] == ["LATE"]


def test_a_runs_events_name_each_user_who_changed_it(team):
    def admin():
        name = team.admin.create_user(unique_name("user"), admin=True).name
        return name, team.client(team.admin.create_token(name).token)

    (ann, anns), (bob, bobs) = admin(), admin()
    try:
        plain = anns.apply_run(task("sleep 600", fleets=["local"]))
        keys = {"type": "service", "name": unique_name(), "port": "auto", "fleets": ["local"]}
        service = anns.apply_run(json.dumps({**keys, "commands": ["sleep 600"]}))
        bobs.apply_run(json.dumps({**keys, "commands": ["sleep 601"]}))
        anns.rollback_run(service.id, 1)
        for run in (plain, service):
            bobs.wait_run(bobs.stop_run(run.id, abort=True).id, "finished", PATIENCE)
    finally:
        team.admin.delete_user(ann)
        team.admin.delete_user(bob)

    def deeds(run):
        events = reversed(list(team.admin.list_events(run.id)))
        return [(one.user, one.message.split()[0].strip(".")) for one in events if one.user]

    assert deeds(plain) == [(ann, "Applied"), (bob, "Aborting")]
    assert deeds(service) == [
        *((ann, "Applied"), (bob, "Applied"), (ann, "Rolling"), (bob, "Aborting"))
    ]


async def test_the_trail_is_bounded_and_nobody_pushes_out_anothers_events(
    open_database, monkeypatch
):
    monkeypatch.setattr(audit_store, "MOST_EVENTS", 3)
    database = await open_database("gateway")
    intake = audit_store.AuditIntakeServicer(database)
    servicer = AccessServicer(Identities(database, Sealer(bytes(32))))

    async def record(user, subject, times=1):
        event = audit.describe("main", "secret.set", subject)
        event.user = user
        for _ in range(times):
            await intake.RecordAuditEvents(RecordAuditEventsRequest(events=[event]), None)

    async def subjects():
        found, request = [], ListAuditEventsRequest(project="main", page_size=3)
        while True:
            page = await servicer.ListAuditEvents(request, None)
            found += [one.subject for one in page.events]
            if not page.next_page_token:
                return found
            request.page_token = page.next_page_token

    await record("ann", "first", times=2)
    for number in range(5):
        await record("bob", str(number))
    assert await subjects() == ["4", "3", "2", "first"]

    assert not await audit_store.remove_old(database, utc_now() - timedelta(days=1))
    assert await audit_store.remove_old(database, utc_now())
    assert await subjects() == []


def test_a_project_can_see_that_a_member_went_with_their_user(team):
    project = team.project()
    (_, lead), (name, _) = team.user(ROLE_ADMIN, project), team.user(ROLE_MEMBER, project)

    team.admin.delete_user(name)

    last = trail(lead, 4)[-1]
    assert (last.action, last.subject, last.detail) == ("member.remove", name, "user deleted")
