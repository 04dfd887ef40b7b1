"""Two real offers processes beside a running Skerry, with a real Redis of their own."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
import redis

from skerry.offers.v1.internal_pb2 import MarkOffersRequest, MatchOffersResponse
from skerry.offers.v1.internal_pb2_grpc import MatchServiceStub
from skerry.offers.v1.offers_pb2 import AVAILABILITY_NO_CAPACITY, Constraints
from skerry_chassis.backends import BackendSettings, to_json
from skerry_embedded import packages, postgres
from tests.offers.tables import match_request, wanted
from tests.offers.web import Web
from tests.support.catalogs import small_catalog
from tests.support.waiting import PATIENCE, until

# On a busy machine, a replica would take a Redis that is slow for one that hangs, and not share.
PATIENT_OFFERS = """
import runpy, skerry_offers.sharing
skerry_offers.sharing.QUERY_SECONDS = 5
runpy.run_module("skerry_offers", run_name="__main__")
"""


class Redis:
    def __init__(self, folder):
        self.path = str(folder / "redis.sock")
        self.client = redis.Redis(unix_socket_path=self.path)

    def start(self):
        program = packages.ensure_installed(packages.VALKEY) / packages.VALKEY.program
        options = ["--port", "0", "--unixsocket", self.path, "--save", ""]
        self.process = subprocess.Popen([program, *options], stdout=subprocess.DEVNULL)
        until(self._listens, "Redis")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _listens(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self.path) == 0


class Replica:
    def __init__(self, system, folder, name, cache):
        address, keys = f"unix:{folder}/{name}.sock", system.home / "keys"
        self._token = (keys / "service-token").read_text().strip()
        settings = {
            "SKERRY_LISTEN": address,
            "SKERRY_DATABASE_URL": postgres.database_url(f"{postgres.HERE}/../postgres"),
            "SKERRY_GATEWAY_ADDRESS": "unix:agent-gateway.sock",
            "SKERRY_SERVICE_TOKEN_FILE": str(keys / "service-token"),
            "SKERRY_ENCRYPTION_KEY_FILE": str(keys / "encryption-key"),
            "SKERRY_BACKENDS_FILE": str(folder / "backends.json"),
            "SKERRY_CATALOG_DIR": str(folder / name),
            "SKERRY_REDIS_URL": f"unix://{cache.path}",
            "GRPC_ENABLE_FORK_SUPPORT": "0",
        }
        command = [sys.executable, "-c", PATIENT_OFFERS]
        self.process = subprocess.Popen(command, cwd=system.home / "run", env=settings)
        self._channel = grpc.insecure_channel(address, [("grpc.max_reconnect_backoff_ms", 100)])

    def close(self):
        self._channel.close()
        self.process.kill()
        self.process.wait()

    def call(self, method, request):
        return getattr(MatchServiceStub(self._channel), method)(
            request,
            metadata=[("authorization", f"Bearer {self._token}")],
            timeout=PATIENCE,
            wait_for_ready=True,
        )

    def match(self, **keys):
        reply = self.call("MatchOffers", match_request(wanted(**keys), Constraints()))
        return reply.demands[0].candidates[0]

    def available(self, gpu):
        return [one.region for one in self.match(gpu=gpu).offers if one.available]

    def mark_first(self, gpu):
        offer = self.match(gpu=gpu).offers[0]
        offer.availability = AVAILABILITY_NO_CAPACITY
        self.call("MarkOffers", MarkOffersRequest(offers=[offer]))


@pytest.fixture(scope="module")
def cluster(system):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        web, cache = stack.enter_context(Web()), Redis(folder)
        web.files["/lab.csv"] = small_catalog()
        backends = [BackendSettings("lab", "command", f"{web.url}/lab.csv")]
        (folder / "backends.json").write_text(to_json(backends))
        cache.start()
        stack.callback(cache.kill)
        web.open.clear()  # So that both want the catalog at once.
        replicas = [Replica(system, folder, name, cache) for name in "ab"]
        for replica in replicas:
            stack.callback(replica.close)
        for replica in replicas:
            assert "lab has no catalog" in replica.match().miss.message
        web.open.set()
        until(lambda: all(one.match().offers for one in replicas), "the catalog")
        yield web, cache, *replicas


def test_one_replica_downloads_and_both_answer(cluster):
    web, _, a, b = cluster

    assert a.available("H100:8") == b.available("H100:8") == ["us-east-1", "eu-west-1"]
    assert web.requests == ["/lab.csv"]


def test_a_result_is_shared(cluster):
    _, cache, a, b = cluster
    known = set(cache.client.keys("skerry:result:*"))
    a.match(gpu="A100", max_price=7)

    def result():
        for key in set(cache.client.keys("skerry:result:*")) - known:
            if b"a100.1" in cache.client.get(key):
                return key
        return None

    key = until(result)
    stored = cache.client.get(key)
    assert MatchOffersResponse.FromString(stored[32:]).demands
    cache.client.set(key, stored.replace(b"a100.1", b"cached"), 30)

    assert b.match(gpu="A100", max_price=7).offers[0].instance_type == "cached"


def test_a_mark_reaches_the_other_replica_past_its_hot_result(cluster):
    _, _, a, b = cluster
    assert b.available("T4") == ["us-east-1", "eu-west-1"]

    a.mark_first("T4")

    assert b.available("T4") == ["eu-west-1"]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_no_query_fails_when_redis_dies_or_hangs_and_it_is_refilled(cluster, blow):
    _, cache, a, b = cluster
    answers, done = [], []

    def ask(replica):
        while not done:
            answers.append(replica.available("A100"))

    with ThreadPoolExecutor() as pool:
        askers = [pool.submit(ask, replica) for replica in (a, b, a, b)]
        try:
            until(lambda: len(answers) > 20)
            os.kill(cache.process.pid, blow)
            before = len(answers)
            until(lambda: len(answers) > before + 40 or any(one.done() for one in askers))
        finally:
            done.append(True)
    gpu = "H100:1" if blow == signal.SIGKILL else "0"
    expected = a.available(gpu)[1:]
    a.mark_first(gpu)

    assert [one.exception() for one in askers] == [None] * 4
    assert {tuple(one) for one in answers} == {("us-east-1",)}
    assert a.available(gpu) == expected

    cache.kill()
    cache.start()
    until(lambda: a.available(gpu) == b.available(gpu) == expected, "the mark to be shared")
    until(lambda: cache.client.keys("skerry:catalog:*"), "the snapshot to be shared")
