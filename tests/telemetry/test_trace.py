"""The trace of a run, as a collector receives it from `skerry up`."""

import contextlib
import secrets
from functools import partial
from textwrap import dedent

import grpc
import pytest

from skerry.runs.v1.runs_pb2 import ApplyRunRequest
from skerry.runs.v1.runs_pb2_grpc import RunServiceStub
from tests.support.collector import Collector
from tests.support.provider import ExampleProvider, RentedFleet
from tests.support.serving import App
from tests.support.system import PRICED, System, last_attempt, task
from tests.support.waiting import PATIENCE, until

# The end of a quick job may overtake its start on the way to metering.
STAY = "sleep 600"
ON_A_READY_HOST = """\
    runs: ApplyRun
      runs: admission
        runs: CheckAllocations
          fleets: CheckAllocations
      runs: capacity queue
        runs: CreateAllocations
          fleets: CreateAllocations
            fleets: scheduler queue
              fleets: updates queue
                runs: record allocation
              fleets: usage queue
                fleets: RecordSpans
                  metering: RecordSpans
      runs: dispatch queue
        runs: SendCommands
          agent-gateway: SendCommands
      runs: submit to start
"""
ON_A_NEW_MACHINE = """\
    runs: ApplyRun
      runs: admission
        runs: CheckAllocations
          fleets: CheckAllocations
            fleets: MatchOffers
              offers: MatchOffers
      runs: capacity queue
        runs: CreateAllocations
          fleets: CreateAllocations
            fleets: machines:example queue
            fleets: renting queue
              fleets: MatchOffers
                offers: MatchOffers
              fleets: updates queue
                runs: record allocation
            fleets: scheduler queue
              fleets: updates queue
                runs: record allocation
              fleets: usage queue
                fleets: RecordSpans
                  metering: RecordSpans
      runs: dispatch queue
        runs: SendCommands
          agent-gateway: SendCommands
      runs: submit to start
"""


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with ExampleProvider(tmp_path_factory.mktemp("provider")) as provider:
        yield provider


@pytest.fixture(scope="module")
def system(tmp_path_factory, collector, provider):
    system = System(tmp_path_factory.mktemp("home"), PRICED + provider.config)
    system.environment |= collector.environment()
    with system:
        system.run(task("true"))  # The local host has now enrolled.
        yield system
        assert system.logged_errors() == []


@pytest.fixture
def runs(system):
    with grpc.insecure_channel(system.address) as channel:
        yield RunServiceStub(channel)
    for run in system.client.list_runs(active_only=True):
        system.finish(system.client.stop_run(run.id, abort=True))


class Caller:
    """One who applies a run within a trace of its own."""

    def __init__(self, system, runs, flags="01", **configuration):
        self.trace_id, self.span_id = secrets.token_hex(16), secrets.token_hex(8)
        metadata = [
            ("authorization", f"Bearer {system.token}"),
            ("traceparent", f"00-{self.trace_id}-{self.span_id}-{flags}"),
        ]
        request = ApplyRunRequest(project="main", **configuration)
        self.call = runs.ApplyRun.future(request, metadata=metadata, timeout=PATIENCE)


def assert_becomes(read, expected):
    with contextlib.suppress(AssertionError):
        until(lambda: read() == expected)
    assert read() == expected


def assert_shape(collector, shape, trace_id, parent_id=""):
    assert_becomes(partial(collector.tree, trace_id, parent_id), dedent(shape).splitlines())


def applications(collector, run):
    """The IDs of the traces of the calls that applied it."""
    found = [one for one in collector.spans() if one.attributes.get("skerry.run.id") == run.id]
    return [one.span.trace_id.hex() for one in found]


def items(collector, trace_id, label=None):
    found = [one for one in collector.spans(trace_id) if label in (None, one.label)]
    return {one.attributes.get("skerry.item.id") for one in found} - {None}


def test_one_trace_follows_a_run_through_all_five_services(system, collector, provider):
    with RentedFleet(system, provider, nodes="0..1", idle_duration="1h"):
        run = system.start(task(STAY))

        (trace_id,) = until(lambda: applications(collector, run))
        assert_shape(collector, ON_A_NEW_MACHINE, trace_id)
    attempt_id = last_attempt(run).id
    assert items(collector, trace_id) == {attempt_id}
    about_it = [one for one in collector.spans() if attempt_id in one.attributes.values()]
    assert {one.span.trace_id.hex() for one in about_it} == {trace_id}


def test_runs_that_share_batches_each_continue_their_callers_trace(system, runs, collector):
    # The first batch waits for fleets, and the calls after it pile up into one.
    with system.frozen("fleets"):
        callers = [Caller(system, runs, spec=task(STAY)) for _ in range(5)]
        unsampled = Caller(system, runs, flags="00", spec=task(STAY))
        list(system.client.list_secrets())

    system.client.wait_run(unsampled.call.result().id, "running", PATIENCE)
    for caller in callers:
        run = caller.call.result()
        assert_shape(collector, ON_A_READY_HOST, caller.trace_id, caller.span_id)
        assert items(collector, caller.trace_id) == {last_attempt(run).id}
    spans = [one for caller in callers for one in collector.spans(caller.trace_id)]
    assert max(one.attributes.get("skerry.batch.size", 0) for one in spans) > 1
    assert collector.spans(unsampled.trace_id) == []


def test_a_services_traces_end_once_what_was_applied_has_started(system, collector):
    with App(system, replicas=2) as app:
        first = app.roll()
        second = app.roll({"VERSION": "v2"})
        assert system.sql(f"SELECT trace FROM runs.runs WHERE id = '{first.id}'") == [("",)]

    until(lambda: len(applications(collector, first)) == 2)
    for trace_id, run in zip(applications(collector, first), (first, second), strict=True):
        replicas = {job.attempts[-1].id for job in run.jobs if job.ready}
        assert len(replicas) == 2
        for label in ("runs: steer queue", "runs: submit to start"):
            assert_becomes(partial(items, collector, trace_id, label), replicas)


def test_no_span_holds_a_secret_or_a_value_from_a_spec(system, runs, collector):
    marker = secrets.token_hex(8)
    system.client.set_secret("KEY", marker)
    env = {"PLAIN": marker, "HIDDEN": "${{ secrets.KEY }}"}
    accepted = Caller(system, runs, spec=task(f"echo {marker}", STAY, env=env))
    refused = Caller(system, runs, yaml=f"{{type: task, commands: [x], max_duration: x{marker}}}")

    assert marker in refused.call.exception().details()
    assert_shape(collector, "runs: ApplyRun", refused.trace_id, refused.span_id)
    assert_shape(collector, ON_A_READY_HOST, accepted.trace_id, accepted.span_id)
    sent = b"".join(request.SerializeToString() for request in list(collector.requests))
    assert b"SetSecret" in sent
    assert marker.encode() not in sent
    assert system.token.encode() not in sent


def test_a_trace_goes_on_after_the_services_are_killed(system, runs, collector):
    system.client.apply_budget("{type: budget, name: spent, limit: 0.01, period: month}")
    caller = Caller(system, runs, spec=task(STAY))

    def connected():
        lines = collector.tree(caller.trace_id, caller.span_id)
        return [line for line in lines if not line.startswith("no parent")]

    until(lambda: "record allocation" in str(connected()) and "runs: CheckAll" in str(connected()))
    assert "dispatch" not in str(connected())
    for part in ("runs", "fleets"):
        system.until_replaced(part, system.kill(part))
    system.client.delete_budget("spent")

    assert_becomes(connected, dedent(ON_A_READY_HOST).splitlines())
