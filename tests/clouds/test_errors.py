"""Each cloud's failures are told apart, and say what to do."""

import socket
import sys
from datetime import timedelta

import pytest

from skerry_embedded.config import read_config
from skerry_fleets.backends.protocol import (
    BackendError,
    Denied,
    NoQuota,
    OutcomeUnknown,
    Throttled,
)
from tests.backends.renting import listed, opened, order_for, rent
from tests.clouds.stand_in import Refusal


async def test_a_quota_that_is_used_up_is_told_from_a_stock_out(cloud):
    cloud.has_quota = False

    with pytest.raises(NoQuota, match="quota"):
        await opened(cloud).create(order_for(cloud.offer))

    assert (len(cloud.launches), cloud.billed()) == (1, []), "no other zone has more quota"


async def test_throttling_holds_back_every_call_for_as_long_as_the_provider_says(cloud):
    backend, order = opened(cloud).impatient, order_for(cloud.offer)
    cloud.failures.append("throttle")
    with pytest.raises(Throttled) as first:
        await backend.create(order)
    count = len(cloud.requests)

    with pytest.raises(Throttled):
        await backend.delete(order.id, order.offer)

    assert first.value.retry_after == timedelta(seconds=7)
    assert len(cloud.requests) == count


async def test_a_missing_permission_is_denied(cloud):
    cloud.failures.append("forbidden")

    with pytest.raises(Denied, match=r"does not (allow|serve)"):
        await opened(cloud).create(order_for(cloud.offer))


async def test_wrong_credentials_fail_every_call_and_never_pass_for_absence(cloud):
    order = await rent(opened(cloud, "ours"), cloud.offer)
    cloud.credentials |= cloud.wrong_credentials()

    for verb, arguments in {
        "list": (),
        "create": [order],
        "delete": (order.id, order.offer),
    }.items():
        with pytest.raises(Denied, match=r"refused the (credentials|key)"):
            await getattr(opened(cloud, "ours"), verb)(*arguments)


async def test_with_no_credentials_it_says_where_to_put_some(cloud):
    none = dict.fromkeys(("access_key", "secret_key", "credentials_file", "api_key"))

    with pytest.raises(Denied, match=r"`(access_key|credentials_file|api_key)`.* in config.yml"):
        await opened(cloud, **none).list()

    assert cloud.requests == []


async def test_credentials_come_from_the_providers_usual_places(cloud, monkeypatch):
    variables = {
        "access_key": "AWS_ACCESS_KEY_ID",
        "secret_key": "AWS_SECRET_ACCESS_KEY",
        "credentials_file": "GOOGLE_APPLICATION_CREDENTIALS",
        "api_key": "LAMBDA_API_KEY",
    }
    for key in variables.keys() & cloud.credentials.keys():
        monkeypatch.setenv(variables[key], cloud.credentials[key])

    order = await rent(opened(cloud, **dict.fromkeys(variables)), cloud.offer)

    assert cloud.billed() == [order.id]


async def test_opening_a_backend_looks_for_nothing_and_calls_nobody(cloud):
    opened(cloud, credentials_file="/nowhere", profile="nobody")

    assert cloud.requests == []


@pytest.mark.parametrize(
    ("cloud", "module"), [("aws", "boto3"), ("gcp", "google.auth")], indirect=["cloud"]
)
async def test_a_missing_extra_says_what_to_install(cloud, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)

    with pytest.raises(Denied, match=rf"pip install '\.\[{cloud.type}\]'"):
        await opened(cloud).list()


async def test_a_provider_that_cannot_be_reached_has_made_nothing(cloud):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        backend = opened(cloud, endpoint=f"http://127.0.0.1:{closed.getsockname()[1]}")

        with pytest.raises(Denied, match="could not be reached"):
            await backend.create(order_for(cloud.offer, is_new=True))


async def test_an_outage_before_the_launch_is_no_unknown_outcome(cloud):
    with cloud.outage(), pytest.raises(BackendError) as failure:
        await opened(cloud).create(order_for(cloud.offer, is_new=True))

    assert not isinstance(failure.value, OutcomeUnknown)


@pytest.mark.parametrize("body", [b"", b"{}", b"<html>Sign in</html>", b'{"data": 5}', b"[" * 9999])
async def test_an_answer_that_is_not_the_providers_is_never_an_empty_listing(cloud, body):
    cloud.failure = lambda _: Refusal(200, body)

    with cloud.outage(), pytest.raises(OutcomeUnknown):
        await opened(cloud).list()


async def test_a_listing_follows_every_page_and_fails_whole(cloud):
    backend = opened(cloud)
    orders = [await rent(backend, cloud.offer) for _ in range(5)]
    assert await listed(backend) == sorted(one.id for one in orders)
    answer = cloud.answer

    def failing_after_a_page(request):
        if "token" in f"{request.query} {request.body}".lower():
            raise cloud.failure("outage")
        return answer(request)

    cloud.answer = failing_after_a_page
    with pytest.raises(OutcomeUnknown):
        await backend.list()


async def test_private_addresses_are_used_when_asked_for(cloud):
    backend = opened(cloud, public_ip=False)
    order = await rent(backend, cloud.offer)

    assert (await backend.find(order.id, order.offer)).host == cloud.machine(order.id).private
    assert cloud.type == "lambda" or not cloud.machine(order.id).public


async def test_any_tags_that_a_file_allows_are_accepted_and_none_passes_for_ours(cloud):
    tags = {f"k{n}": "" for n in range(60)} | {"0": "X" * 256, "A_b": "a@b.c/d", "_": "+="}
    tags |= {"Skerry-Id": "theirs", "Skerry_Installation": "theirs", "Team": "ML ops"}
    backend = opened(cloud)

    order = await rent(backend, cloud.offer, tags=tags)

    assert await listed(backend) == [order.id]
    own = cloud.machine(order.id).tags
    assert (own.get("Team") or own["team"]) in ("ML ops", "ml_ops")
    assert (own["skerry-project"], own["skerry-fleet"]) == ("main", "gpus")


def test_the_defaults_of_a_cloud(cloud, tmp_path):
    (tmp_path / "config.yml").write_text(f"backends: [{{type: {cloud.type}}}]")

    (backend,) = read_config(tmp_path / "config.yml").backends

    assert (backend.name, backend.launches, backend.options) == (cloud.type, True, {})
    assert backend.catalog == cloud.type.replace("lambda", "lambdalabs")
    assert backend.least_billed_seconds == 60
