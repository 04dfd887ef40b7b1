import asyncio
import time

import asyncpg
import grpc
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import text

from skerry.common.v1.access_pb2 import ROLE_MEMBER, ROLE_VIEWER, AccessRule
from skerry.gateway.v1.gateway_pb2 import User
from skerry.gateway.v1.internal_pb2 import Policy
from skerry.runs.v1.runs_pb2 import GetRunRequest
from skerry_chassis.access import Access, current_user
from skerry_chassis.errors import ApiError
from skerry_chassis.tokens import Claims, sign_token

KEY = Ed25519PrivateKey.generate()
SERVICE_TOKEN = "the-token-of-the-services"
POLICY = Policy(
    public_keys={"k": KEY.public_key().public_bytes_raw()},
    users=[User(name="admin", admin=True), User(name="viewer", roles={"main": ROLE_VIEWER})],
    projects=["main", "other"],
    token_ids=["admin", "viewer", "stranger"],
    version=5,
)
VIEW, CHANGE = AccessRule(project_role=ROLE_VIEWER), AccessRule(project_role=ROLE_MEMBER)
INTERNAL = AccessRule(service=True)


def token(user, key=KEY, expires=None, version=1, token_id=None):
    return sign_token(Claims(token_id or user, user, version, 0, expires), "k", key)


def changed(**fields):
    policy = Policy()
    policy.CopyFrom(POLICY)
    for name in fields:
        policy.ClearField(name)
    policy.MergeFrom(Policy(**fields))
    return policy


def verdict(access, rule, bearer, project="main"):
    try:
        access.admit(rule, f"Bearer {bearer}", GetRunRequest(project=project))
    except ApiError as error:
        return error.code.name
    return "OK"


async def test_who_may_call_what(open_database):
    access = Access(await open_database("runs"), SERVICE_TOKEN)
    await access.adopt(POLICY)
    unsigned = jwt.encode({"iss": "skerry", "sub": "admin", "jti": "1"}, None, "none", {"kid": "k"})

    assert verdict(access, CHANGE, token("admin")) == "OK"
    assert current_user.get().name == "admin"
    assert verdict(access, VIEW, token("viewer"), project="") == "OK"
    assert verdict(access, INTERNAL, SERVICE_TOKEN) == "OK"
    assert verdict(access, VIEW, token("admin"), project="absent") == "NOT_FOUND"
    for rule, bearer, project in [
        (CHANGE, token("viewer"), "main"),
        (VIEW, token("viewer"), "other"),
        (VIEW, token("viewer"), "absent"),
        (INTERNAL, token("admin"), "main"),
        (AccessRule(installation_admin=True), token("viewer"), "main"),
        (AccessRule(), token("admin"), "main"),
    ]:
        assert verdict(access, rule, bearer, project) == "PERMISSION_DENIED"
    forged = token("admin", Ed25519PrivateKey.generate())
    for bearer in ["", "é", "a.b.c", unsigned, forged, token("stranger"), SERVICE_TOKEN]:
        assert verdict(access, VIEW, bearer) == "UNAUTHENTICATED"


async def test_a_token_that_was_verified_still_expires_and_is_revoked(open_database, monkeypatch):
    access = Access(await open_database("runs"), SERVICE_TOKEN)
    await access.adopt(POLICY)
    end = int(time.time()) + 3600
    brief, lasting = token("admin", expires=end), token("viewer")
    assert verdict(access, VIEW, brief) == verdict(access, VIEW, lasting) == "OK"

    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: end)
        assert verdict(access, VIEW, brief) == "UNAUTHENTICATED"
    await access.adopt(changed(token_ids=["admin"], version=6))
    assert verdict(access, VIEW, lasting) == "UNAUTHENTICATED"


async def test_a_token_that_is_newer_than_the_policy_waits_for_it(open_database, monkeypatch):
    database = await open_database("runs")
    access = Access(database, SERVICE_TOKEN)
    await access.adopt(POLICY)
    new = f"Bearer {token('viewer', version=6, token_id='new')}"

    call = asyncio.create_task(access.admit_when_current(VIEW, new, GetRunRequest()))
    await access.adopt(changed(token_ids=["new"], version=6))
    await call

    monkeypatch.setattr("skerry_chassis.access.CATCH_UP_SECONDS", 0)
    cut_off = Access(database, SERVICE_TOKEN)
    await cut_off.restore()
    unheard_of = f"Bearer {token('viewer', version=7)}"
    for service, reason in [(cut_off, "POLICY_BEHIND"), (access, "TOKEN_INVALID")]:
        with pytest.raises(ApiError) as refusal:
            await service.admit_when_current(VIEW, unheard_of, GetRunRequest())
        assert refusal.value.reason == reason


async def test_a_service_keeps_the_last_policy_and_starts_without_the_gateway(open_database):
    database = await open_database("runs")
    first = Access(database, SERVICE_TOKEN)
    assert verdict(first, VIEW, token("admin")) == grpc.StatusCode.UNAVAILABLE.name
    await first.adopt(POLICY)

    restarted = Access(database, SERVICE_TOKEN)
    await restarted.restore()

    assert verdict(restarted, VIEW, token("admin")) == "OK"


async def test_a_revocation_holds_before_it_is_stored_and_is_stored_in_the_end(open_database):
    database, revoked = await open_database("runs"), changed(token_ids=["viewer"], version=6)
    first, restarted = Access(database, SERVICE_TOKEN), Access(database, SERVICE_TOKEN)
    await first.adopt(POLICY)

    await database.execute(text("ALTER TABLE last_policy RENAME TO away"))
    with pytest.raises(asyncpg.UndefinedTableError):
        await first.adopt(revoked)
    assert verdict(first, VIEW, token("admin")) == "UNAUTHENTICATED"

    await database.execute(text("ALTER TABLE away RENAME TO last_policy"))
    await first.adopt(revoked)
    await restarted.restore()
    assert verdict(restarted, VIEW, token("admin")) == "UNAUTHENTICATED"


async def test_a_token_of_a_key_that_is_newer_than_the_policy_waits_for_it(open_database):
    access = Access(await open_database("runs"), SERVICE_TOKEN)
    await access.adopt(POLICY)
    key = Ed25519PrivateKey.generate()
    new = f"Bearer {sign_token(Claims('new', 'viewer', 7, 0), 'next', key)}"

    call = asyncio.create_task(access.admit_when_current(VIEW, new, GetRunRequest()))
    keys = {"next": key.public_key().public_bytes_raw()}
    await access.adopt(changed(public_keys=keys, token_ids=["new"], version=7))
    await call


async def test_a_slow_gateway_replica_does_not_undo_a_revocation(open_database):
    access = Access(await open_database("runs"), SERVICE_TOKEN)
    await access.adopt(changed(token_ids=["admin"], version=6), "quick")

    await access.adopt(POLICY, "slow")
    assert verdict(access, VIEW, token("viewer")) == "UNAUTHENTICATED"

    await access.adopt(POLICY, "quick")  # Its database has gone back, as in a restore.
    assert verdict(access, VIEW, token("viewer")) == "OK"
