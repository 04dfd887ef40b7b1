"""Every RPC in proto/, called by everyone who should be refused."""

import time
from datetime import timedelta
from types import SimpleNamespace

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from google.protobuf import descriptor_pb2, descriptor_pool

from skerry.common.v1 import access_pb2
from skerry.common.v1.access_pb2 import ROLE_ADMIN, ROLE_MEMBER, ROLE_VIEWER
from skerry.runs.v1.uploads_pb2 import Upload
from skerry_embedded.layout import SERVICES
from tests.access.methods import (
    ALL,
    INTERNAL,
    PUBLIC,
    call,
    front_door,
    is_public,
    request_for,
    rule_of,
    socket_of,
)
from tests.access.team import make_key, refused
from tests.support.system import task
from tests.support.uploads import Archive
from tests.support.waiting import until

DENIED = ("PERMISSION_DENIED", "PERMISSION_DENIED")
# It is in the name or the content of all that another project must not see.
MARK = "zqhidden"
every_public_call = pytest.mark.parametrize("method", PUBLIC, ids=lambda method: method.name)


def fault_of_rule(method, public):
    rule = rule_of(method)
    kind = rule.WhichOneof("caller")
    if not kind or not getattr(rule, kind):
        return "it declares no access rule"
    if rule.service == public:
        return "calls are for services if and only if the front door does not route them"
    if public and bool(rule.project_role) != ("project" in method.input_type.fields_by_name):
        return "a call needs a role in a project if and only if it names one"
    if public and method.client_streaming:
        return "the guard reads only a user's single request"
    return None


def test_every_call_declares_who_may_make_it():
    faults = {method.full_name: fault_of_rule(method, is_public(method)) for method in ALL}

    assert {name: fault for name, fault in faults.items() if fault} == {}
    assert {"ApplyRun", "WatchPolicy", "UpdateRoutes"} <= {method.name for method in ALL}


@pytest.mark.parametrize(
    ("rule", "fault"),
    [
        (None, "no access rule"),
        ({"any_user": False}, "no access rule"),
        ({"service": True}, "for services"),
        ({"any_user": True}, "needs a role"),
    ],
)
def test_a_call_with_no_rule_or_a_wrong_one_is_found(rule, fault):
    file = descriptor_pb2.FileDescriptorProto(name="new.proto", package="new", syntax="proto3")
    file.message_type.add(name="Ask").field.add(name="project", number=1, type="TYPE_STRING")
    method = file.service.add(name="New").method.add(name="Do", input_type="Ask", output_type="Ask")
    if rule:
        method.options.Extensions[access_pb2.access].CopyFrom(access_pb2.AccessRule(**rule))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)

    assert fault in fault_of_rule(pool.FindMethodByName("new.New.Do"), public=True)


@pytest.fixture(scope="module")
def door(team):
    with front_door(team.system) as channel:
        yield channel


@pytest.fixture(scope="module")
def bad_tokens(team):
    """By the reason that each must be refused for. All speak for the installation's admin."""
    expired = team.admin.create_token(lifetime=timedelta(seconds=1))
    revoked = team.admin.create_token()
    team.admin.revoke_token(revoked.record.id)
    good = team.admin.token
    header = {"kid": jwt.get_unverified_header(good)["kid"]}
    claims = jwt.decode(good, options={"verify_signature": False})
    users_signature = team.user()[1].token.rpartition(".")[2]
    until(lambda: time.time() >= expired.record.expire_time.seconds, "the token to expire")
    return [
        ("TOKEN_MISSING", None),
        ("TOKEN_EXPIRED", expired.token),
        ("TOKEN_REVOKED", revoked.token),
        ("TOKEN_INVALID", jwt.encode(claims, Ed25519PrivateKey.generate(), "EdDSA", header)),
        ("TOKEN_INVALID", jwt.encode(claims, None, "none", header)),
        ("TOKEN_INVALID", f"{good.rpartition('.')[0]}.{users_signature}"),
        ("TOKEN_INVALID", (team.system.home / "keys/service-token").read_text().strip()),
    ]


@pytest.fixture(scope="module")
def stranger(team):
    """The admin of another project."""
    return team.user(ROLE_ADMIN, team.project())[1]


@pytest.fixture(scope="module")
def viewer(team):
    return team.user(ROLE_VIEWER)[1]


@every_public_call
def test_a_missing_expired_revoked_or_forged_token_is_refused(door, bad_tokens, method):
    request = request_for(method, project="main")

    answers = [call(door, method, token, request).status for _, token in bad_tokens]

    assert answers == [("UNAUTHENTICATED", reason) for reason, _ in bad_tokens]


@every_public_call
def test_another_projects_admin_and_a_viewer_get_only_their_due(door, stranger, viewer, method):
    rule = rule_of(method)
    for project in ("main", ""):
        for client, role in ((stranger, None), (viewer, ROLE_VIEWER)):
            answer = call(door, method, client.token, request_for(method, project=project))
            if rule.any_user or rule.project_role == role:
                assert answer.code in ("OK", "INVALID_ARGUMENT", "NOT_FOUND")
            else:
                assert answer.status == DENIED


@pytest.mark.parametrize("method", INTERNAL, ids=lambda method: method.full_name)
def test_an_internal_call_refuses_users_and_is_not_routed(team, replica, door, viewer, method):
    request, answers = request_for(method), set()
    for part in SERVICES:
        with socket_of(team.system, part) as channel:
            tokens = (team.admin.token, viewer.token, None)
            answers.add(tuple(call(channel, method, token, request).status for token in tokens))

    with replica.channel_to("agent-gateway", 0) as channel:
        tokens = (replica.token, replica.token, None)
        answers.add(tuple(call(channel, method, token, request).status for token in tokens))

    elsewhere = (("UNIMPLEMENTED", ""),) * 3
    assert answers - {elsewhere} == {(DENIED, DENIED, ("UNAUTHENTICATED", "TOKEN_MISSING"))}
    assert call(door, method, team.admin.token, request).code == "UNIMPLEMENTED"


@pytest.fixture(scope="module")
def hidden(team, tmp_path_factory):
    """One of everything in `main`, with the names and IDs that a stranger might have learnt."""
    admin = team.admin
    user = admin.create_user(f"{MARK}-user").name
    admin.set_member(user, ROLE_MEMBER)
    token = admin.create_token(user, description=MARK).record
    key = admin.add_ssh_key(make_key(tmp_path_factory.mktemp("keys"))[1].read_text(), user)
    admin.create_project(f"{MARK}-project")
    admin.set_secret(f"{MARK}_secret", MARK)
    admin.apply_budget(f"{{type: budget, name: {MARK}-budget, limit: 1000000, action: warn}}")
    fleet = admin.apply_fleet(f"{{type: fleet, name: {MARK}-fleet, nodes: 0..1}}")
    upload = Archive(team.system, MARK.encode())
    spec = task(f"echo {MARK}", name=f"{MARK}-run", fleets=["local"], files=[upload.send()])
    run = team.system.run(spec)
    names = [run.name, fleet.name, f"{MARK}_secret", f"{MARK}-budget", user]
    ids = [run.id, fleet.id, token.id, key.fingerprint]
    yield SimpleNamespace(names=names, ids=ids, run=run, upload=upload, user=user)
    # Nothing that a stranger sent has changed any of it.
    assert [each.id for each in admin.list_tokens(user)] == [token.id]
    assert list(admin.list_ssh_keys(user)) == [key]
    assert not admin.get_fleet(fleet.id).HasField("delete_time")
    admin.delete_fleet(fleet.name)
    admin.delete_budget(f"{MARK}-budget")
    admin.delete_secret(f"{MARK}_secret")


LISTS = [
    method
    for method in PUBLIC
    if (
        method.name.startswith(("List", "Export", "GetCost"))
        and not {"name", "run_id"} & set(method.input_type.fields_by_name)
    )
    or method.name == "ListEvents"
]


def test_lists_show_nothing_of_another_project(team, door, stranger, hidden):
    def showing_the_mark(client):
        return {
            method.name
            for method in LISTS
            for everywhere in (False, True)
            if MARK.encode()
            in call(
                door,
                method,
                client.token,
                request_for(method, project=client.project, all_projects=everywhere),
            ).data
        }

    # The same calls do show it to someone who may see it.
    assert showing_the_mark(team.admin) >= {
        *("ListRuns", "ListEvents", "ListSecrets", "ListFleets", "ListBudgets", "ListMembers"),
        *("ListUsers", "ListProjects", "ListTokens", "ListSshKeys", "ListAuditEvents"),
        *("ExportCosts", "GetCostReport"),
    }
    assert showing_the_mark(stranger) == set()


@every_public_call
def test_naming_ones_own_project_and_anothers_resource_gets_nothing(door, stranger, hidden, method):
    """It is answered just as a name or an ID that does not exist is."""

    def answer_for(key):
        keys = dict.fromkeys(("name", "id", "run_id", "fingerprint"), key)
        request = request_for(method, project=stranger.project, run_ids=[key], **keys)
        if request == request_for(method, project=stranger.project):
            return None
        answer = call(door, method, stranger.token, request)
        return answer._replace(data=answer.data.lower().replace(key.lower().encode(), b"KEY"))

    for key in (*hidden.names, *hidden.ids):
        unknown = key[:-2] + ("00" if key[-2:] != "00" else "11")
        assert answer_for(key) == answer_for(unknown), key


def test_a_run_cannot_use_another_projects_upload_secret_or_fleet(stranger, hidden):
    upload = hidden.upload
    for reason, fields in [
        ("UPLOAD_MISSING", {"files": [{"path": "file", "upload": upload.digest}]}),
        ("SECRET_MISSING", {"env": {"A": "${{ secrets." + MARK + "_secret }}"}}),
        ("NO_FLEET_FITS", {"fleets": ["local"]}),
        ("NO_FLEET_FITS", {"fleets": ["main/local"]}),
    ]:
        with refused(reason):
            stranger.apply_run(task("true", **fields))


def test_an_upload_that_another_project_has_must_be_sent_again(door, stranger, hidden):
    (write,) = [method for method in PUBLIC if method.name == "WriteUpload"]
    whole = {"digest": hidden.upload.digest, "size_bytes": len(hidden.upload.data)}

    answer = call(
        door, write, stranger.token, request_for(write, project=stranger.project, **whole)
    )

    assert hidden.upload.write() == whole["size_bytes"]
    assert (answer.code, Upload.FromString(answer.data).stored_bytes) == ("OK", 0)
