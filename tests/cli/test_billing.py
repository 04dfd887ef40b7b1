"""What `skerry down` learns from a slow server. The time is the test's, and passes in calls."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest

from skerry.fleets.v1 import fleets_pb2, fleets_pb2_grpc
from skerry.gateway.v1 import gateway_pb2, gateway_pb2_grpc
from skerry.home import Credentials, write_credentials
from skerry_cli import billing
from tests.support.waiting import PATIENCE

PROJECTS = ["main", "nlp", "vision"]


class SlowServer(gateway_pb2_grpc.AccessServiceServicer, fleets_pb2_grpc.FleetServiceServicer):
    def __init__(self):
        self.now, self.seconds_a_call, self._timers = 0, 0, {}

    def timer(self, seconds, action):
        key = object()
        return SimpleNamespace(
            start=lambda: self._timers.update({key: (self.now + seconds, action)}),
            cancel=lambda: self._timers.pop(key),
        )

    def ListProjects(self, request, context):
        return gateway_pb2.ListProjectsResponse(projects=[{"name": name} for name in PROJECTS])

    def ListFleets(self, request, context):
        ended = threading.Event()
        context.add_callback(ended.set)
        self.now += self.seconds_a_call
        for due, action in list(self._timers.values()):
            if due <= self.now:
                action()
                ended.wait(PATIENCE)
        return fleets_pb2.ListFleetsResponse(fleets=[{"project": request.project}])


@pytest.fixture
def slow(tmp_path, monkeypatch):
    slow, server = SlowServer(), grpc.server(ThreadPoolExecutor(1))
    gateway_pb2_grpc.add_AccessServiceServicer_to_server(slow, server)
    fleets_pb2_grpc.add_FleetServiceServicer_to_server(slow, server)
    port = server.add_insecure_port("127.0.0.1:0")
    write_credentials(tmp_path, Credentials(f"127.0.0.1:{port}", "token"))
    monkeypatch.setattr(billing, "threading", SimpleNamespace(Timer=slow.timer))
    server.start()
    yield slow
    server.stop(None).wait()


def test_each_project_has_its_own_time(slow, tmp_path):
    slow.seconds_a_call = billing.PATIENCE_SECONDS - 1

    assert [fleet.project for fleet in billing.fleets_of(tmp_path)] == PROJECTS


def test_a_listing_that_hangs_is_not_taken_for_an_empty_one(slow, tmp_path):
    slow.seconds_a_call = billing.PATIENCE_SECONDS

    assert billing.fleets_of(tmp_path) is None
