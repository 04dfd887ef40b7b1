import socket

import grpc
import pytest

from skerry import (
    AlreadyExistsError,
    AuthenticationError,
    Client,
    FailedPreconditionError,
    InvalidArgumentError,
    NeverRanError,
    NotFoundError,
    UnavailableError,
    WaitTimeoutError,
)
from skerry.runs.v1.runs_pb2 import RUN_STATUS_DONE, RUN_STATUS_RUNNING, RUN_STATUS_STOPPED
from tests.support.system import task, unique_name


@pytest.fixture
def client(system):
    with Client(home=system.home) as client:
        yield client


@pytest.fixture
def running(system):
    run = system.start(task("sleep 600"))
    yield run
    system.finish(system.client.stop_run(run.id, abort=True))


def test_a_run_goes_from_text_to_its_output_and_cost(client):
    applied = client.apply_run(f"type: task\nname: {unique_name()}\ncommands: [echo hello]\n")

    *_, run = client.watch_run(applied.name)

    assert run.status == RUN_STATUS_DONE
    assert b"".join(chunk.data for chunk in client.stream_logs(run.name, offset=2)) == b"llo\n"
    assert [job.id for job in client.list_jobs(run.name)] == [run.jobs[0].id]
    assert [attempt.exit_code for attempt in client.list_attempts(run.name)] == [0]
    assert next(client.list_events(run.name)).status == RUN_STATUS_DONE
    assert [cost.run_id for cost in client.get_run_costs([run.id] * 1001)] == [run.id] * 1001


def test_the_same_request_id_makes_one_run(system, client):
    spec = task("true")
    first = system.finish(client.apply_run(spec, request_id=spec.name))

    assert client.apply_run(spec, request_id=spec.name).id == first.id
    assert system.finish(client.apply_run(spec)).id != first.id


def test_lists_go_past_their_first_page(system, client):
    runs = [client.apply_run(task("true")) for _ in range(30)]
    ids = {system.finish(run).id for run in runs}

    events = [event for event in client.list_events() if event.run_id in ids]

    assert len(events) > 100
    assert sum(event.status == RUN_STATUS_DONE for event in events) == 30
    assert ids <= {run.id for run in client.list_runs()}
    assert not ids & {run.id for run in client.list_runs(active_only=True)}


def test_a_watcher_sees_a_stop(client, running):
    changes = client.watch_run(running.name)
    assert next(changes).status == RUN_STATUS_RUNNING

    client.stop_run(running.name)

    assert list(changes)[-1].status == RUN_STATUS_STOPPED


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_wait_that_times_out_has_the_run(client, running, timeout):
    with pytest.raises(WaitTimeoutError) as raised:
        client.wait_run(running.name, timeout=timeout)

    assert raised.value.run.status == RUN_STATUS_RUNNING


def test_waiting_for_a_run_that_cannot_start_says_why(client):
    run = client.apply_run(task("true", working_dir="/dev/null/x"))

    with pytest.raises(NeverRanError, match="/dev/null/x"):
        client.wait_run(run.id, "running", timeout=1e300)


def test_fleets_and_the_user(client):
    assert [fleet.id for fleet in client.list_fleets()] == [client.get_fleet("local").id]
    assert client.get_current_user().admin


def test_a_bad_spec_has_its_code_reason_and_fields(client):
    with pytest.raises(InvalidArgumentError) as raised:
        client.apply_run(task("true", name="Not a name"))

    assert raised.value.code is grpc.StatusCode.INVALID_ARGUMENT
    assert raised.value.reason.isupper()
    assert [each.field.removeprefix("spec.") for each in raised.value.violations] == ["name"]


def test_refusals_have_their_own_types(client, running):
    with pytest.raises(NotFoundError):
        client.get_run("no-such-run")
    with pytest.raises(NotFoundError):
        next(client.stream_logs(running.id, attempt=2))
    with pytest.raises(AlreadyExistsError):
        client.apply_run(task("true", name=running.name))
    with pytest.raises(FailedPreconditionError):
        client.apply_run(task("true", resources={"cpu": {"count": {"min": 4000}}}))


def test_a_wrong_token_is_refused(system):
    with (
        Client(system.address, "wrong") as client,
        pytest.raises(AuthenticationError, match="SKERRY_TOKEN"),
    ):
        client.get_current_user()


def test_loopback_bypasses_the_environments_proxy(system, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        for name in ("no_grpc_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)

        with Client(home=system.home) as client:
            assert client.get_current_user().name


def test_logs_stay_with_their_run_through_down_and_up(system, monkeypatch):
    # Far more than the buffers on the way hold, so that the stream is cut in the middle.
    lines = 3_000_000
    with Client(home=system.home) as client:
        run = system.run(task(f"seq {lines}"))
        chunks = client.stream_logs(run.name)
        first = next(chunks)

        system.down()
        with monkeypatch.context() as patch:
            patch.setattr("skerry.connection.STREAM_PATIENCE", 1)
            with pytest.raises(UnavailableError, match="has not been reachable"):
                client.wait_run(run.name)
        system.up()
        system.run(task("echo another", name=run.name))

        received = b"".join(chunk.data for chunk in (first, *chunks))
        assert client.address == system.address
    assert received == b"".join(b"%d\n" % number for number in range(1, lines + 1))
