"""How fast a token may call, and how much it may send."""

import grpc
import httpx
import pytest
from google.rpc import error_details_pb2, status_pb2

from skerry.runs.v1.runs_pb2 import GetRunRequest
from skerry_chassis.access import Access
from skerry_chassis.errors import ApiError
from skerry_chassis.guard import MAX_REQUEST_BYTES
from skerry_chassis.rate_limits import RateLimits
from skerry_chassis.settings import StartupError
from tests.access.methods import PUBLIC, call, front_door, request_for
from tests.chassis.test_access import INTERNAL, POLICY, SERVICE_TOKEN, VIEW, token
from tests.support.waiting import PATIENCE


def test_a_token_gets_its_burst_then_its_rate_and_is_told_how_long_to_wait():
    now = 0
    limits = RateLimits(4, lambda: now)

    def allowed(token_id):
        for count in range(100):
            try:
                limits.spend(token_id)
            except ApiError as refusal:
                return count, refusal.retry_after.total_seconds()
        return None

    assert allowed("a") == allowed("b") == (8, 0.25)
    now = 0.625
    assert allowed("a") == (2, 0.125)
    now = 1000
    assert allowed("a") == (8, 0.25)
    limits.keep_only({"b"})
    assert allowed("a") == (8, 0.25), "an ended token's bucket is forgotten"


async def test_the_setting_limits_each_users_token_and_no_service(open_database, monkeypatch):
    monkeypatch.setenv("SKERRY_TOKEN_RATE_LIMIT", "0.01")
    access = Access(await open_database("runs"), SERVICE_TOKEN)
    await access.adopt(POLICY)
    for rule, bearer in [(VIEW, token("admin")), (VIEW, token("viewer"))] + [
        (INTERNAL, SERVICE_TOKEN)
    ] * 3:
        await access.admit_when_current(rule, f"Bearer {bearer}", GetRunRequest())

    with pytest.raises(ApiError) as refusal:
        await access.admit_when_current(VIEW, f"Bearer {token('admin')}", GetRunRequest())

    status, retry = status_pb2.Status(), error_details_pb2.RetryInfo()
    status.ParseFromString(refusal.value.trailers()[0][1])
    assert refusal.value.code is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert status.details[1].Unpack(retry) and 0 < retry.retry_delay.seconds <= 100
    # A stream that is open is checked again and again, and that is free.
    access.admit(VIEW, f"Bearer {token('admin')}", GetRunRequest())


def test_a_caller_over_the_limit_is_told_when_to_try_again(replica):
    def ask():
        return httpx.post(
            f"http://{replica.address_of('api', 0)}/skerry.gateway.v1.AccessService/ListUsers",
            json={},
            headers={"authorization": f"Bearer {replica.token}"},
            trust_env=False,
            timeout=PATIENCE,
        )

    first, second = ask(), ask()

    assert (first.status_code, second.status_code) == (200, 429)
    info, retry = second.json()["details"]
    assert info["reason"] == "RATE_LIMITED"
    assert 0 < float(retry["retry_delay"].removesuffix("s")) <= 100


@pytest.mark.parametrize("text", ["0", "-1", "nan", "inf", "fast", "10/s"])
def test_a_rate_that_is_no_rate_stops_the_start(monkeypatch, text):
    monkeypatch.setenv("SKERRY_TOKEN_RATE_LIMIT", text)
    with pytest.raises(StartupError, match=r"SKERRY_TOKEN_RATE_LIMIT .* or `off`"):
        RateLimits.from_environment()


def test_a_request_over_the_size_limit_is_refused_with_the_limit(team):
    (method,) = [one for one in PUBLIC if one.name == "GetRun"]

    def answer(size):
        request = request_for(method, name="x" * (size - 5))
        assert request.ByteSize() == size
        with front_door(team.system) as door:
            return call(door, method, team.admin.token, request)

    assert answer(MAX_REQUEST_BYTES).reason == "RUN_NOT_FOUND"
    too_large = answer(MAX_REQUEST_BYTES + 1)
    assert too_large.status == ("RESOURCE_EXHAUSTED", "REQUEST_TOO_LARGE")
    assert b"the limit is 4 MiB" in too_large.data
    assert answer(5 * MAX_REQUEST_BYTES).code == "RESOURCE_EXHAUSTED"
    as_json = httpx.post(
        f"http://{team.system.address}/skerry.runs.v1.RunService/GetRun",
        json={"name": "x" * MAX_REQUEST_BYTES},
        headers={"authorization": f"Bearer {team.admin.token}"},
        trust_env=False,
        timeout=PATIENCE,
    )
    assert (as_json.status_code, "4 MiB" in as_json.json()["message"]) == (413, True)
