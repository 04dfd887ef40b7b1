"""A stream that has nothing to say still ends with its caller's access."""

import contextlib
from datetime import timedelta

import pytest

from skerry.common.v1.access_pb2 import ROLE_VIEWER
from skerry.errors import AuthenticationError
from tests.access.team import refused
from tests.support.door import running
from tests.support.system import task
from tests.support.waiting import until


@pytest.fixture(scope="module")
def quiet_run(team):
    with running(team.system, task("echo ready; sleep 600", fleets=["local"])) as run:
        until(lambda: team.system.log(run), "its output")
        yield run


def silent_streams(client, run):
    streams = [
        client.stream_logs(run.id, follow=True),
        client.watch_run(run.id),
        client.watch_fleet("local"),
    ]
    for stream in streams:
        next(stream)
    return streams


@pytest.mark.parametrize(
    ("lost", "reason"),
    [("token", "TOKEN_REVOKED"), ("user", "TOKEN_REVOKED"), ("role", "PERMISSION_DENIED")],
)
def test_losing_access_ends_silent_streams_and_nobody_elses(team, quiet_run, lost, reason):
    name, viewer = team.user(ROLE_VIEWER)
    streams = silent_streams(viewer, quiet_run)
    other = team.system.start(task("sleep 600", fleets=["local"]))
    next(others_stream := team.user(ROLE_VIEWER)[1].watch_run(other.id))

    if lost == "token":
        team.admin.revoke_token(next(viewer.list_tokens()).id)
    elif lost == "user":
        team.admin.delete_user(name)
    else:
        team.admin.remove_member(name)

    for stream in streams:
        with refused(reason):
            list(stream)
    team.admin.stop_run(other.id, abort=True)
    assert list(others_stream)[-1].HasField("finish_time")


def test_expiry_ends_silent_streams(team, quiet_run):
    def opened():
        token = team.admin.create_token(lifetime=timedelta(seconds=2)).token
        # On a busy machine it may expire before they are open.
        with contextlib.suppress(AuthenticationError):
            return silent_streams(team.client(token), quiet_run)

    for stream in until(opened, "the streams to open"):
        with refused("TOKEN_EXPIRED"):
            list(stream)


def test_a_reader_who_has_stalled_gets_only_what_was_already_on_its_way(team):
    size = 16_000_000
    run = team.system.run(task(f"head -c {size} /dev/zero", fleets=["local"]))
    name, viewer = team.user(ROLE_VIEWER)
    chunks = viewer.stream_logs(run.id)
    sizes = [len(next(chunks).data)]

    team.admin.remove_member(name)

    with refused("PERMISSION_DENIED"):
        for chunk in chunks:
            sizes.append(len(chunk.data))
    assert sum(sizes) < size
