"""The order of xDS, the load's window, and the bounds on held requests."""

import asyncio

from skerry_gateway.traffic import holder
from skerry_gateway.traffic.discovery import (
    CLUSTERS,
    ENDPOINTS,
    FILTERS,
    ROUTES,
    Discovery,
    Request,
)
from skerry_gateway.traffic.figures import Counts
from skerry_gateway.traffic.load import Window
from tests.support.waiting import eventually


class Envoy:
    def __init__(self, *names):
        self.wanted = {
            FILTERS: {},
            CLUSTERS: dict.fromkeys(names, b"c"),
            ENDPOINTS: dict.fromkeys(names, b"1"),
            ROUTES: {"table": b"1"},
        }
        self.names = {CLUSTERS: [], ENDPOINTS: names, ROUTES: ["table"]}
        self.discovery = Discovery(self.wanted)
        for kind in (ROUTES, ENDPOINTS, CLUSTERS):
            self.discovery.hear(Request(kind, "", self.names[kind], None))

    def receive(self, refusal=None):
        got = []
        while responses := list(self.discovery.responses()):
            for one in responses:
                got.append((one.kind, sorted(one.resources)))
                self.discovery.hear(Request(one.kind, one.nonce, self.names[one.kind], refusal))
        return got


def test_clusters_come_first_and_go_last_and_only_changes_are_sent():
    envoy = Envoy("a", "b")
    assert envoy.receive() == [(CLUSTERS, ["a", "b"]), (ENDPOINTS, ["a", "b"]), (ROUTES, ["table"])]

    envoy.wanted[ENDPOINTS]["b"] = b"2"
    assert not envoy.discovery.is_in_force(ENDPOINTS, "b")
    assert envoy.receive() == [(ENDPOINTS, ["b"])]
    assert envoy.discovery.is_in_force(ENDPOINTS, "b")

    del envoy.wanted[CLUSTERS]["a"], envoy.wanted[ENDPOINTS]["a"]
    envoy.wanted[ROUTES]["table"] = b"2"
    assert envoy.receive() == [(ROUTES, ["table"]), (CLUSTERS, ["b"])]


def test_a_refused_update_is_reported_and_not_repeated():
    envoy = Envoy("a")
    envoy.receive()

    envoy.wanted[ROUTES]["table"] = b"bad"

    assert envoy.receive("It is bad.") == [(ROUTES, ["table"])]
    assert (envoy.receive(), envoy.discovery.refusals) == ([], {ROUTES: "It is bad."})
    assert not envoy.discovery.is_in_force(ROUTES, "table")
    envoy.wanted[ROUTES]["table"] = b"good"
    assert (len(envoy.receive()), envoy.discovery.refusals) == (1, {})


def test_load_is_averaged_over_the_window_and_survives_a_restart_of_envoy():
    window, loads = Window(), {}
    for second in range(100):
        total = 5000 + 10 * second if second < 20 else 10 * (min(second, 40) - 19)
        window.add(second, Counts(total, 3 if second <= 40 else 0))
        load = window.load(second, 30)
        loads[second] = (load.rps, load.concurrency, load.in_use, load.partial)

    assert loads[15] == (5, 1.5, True, True)
    assert loads[40] == (10, 3, True, False)
    assert loads[70] == (0, 0, False, False)


async def test_held_requests_are_bounded_in_number_and_in_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(holder, "MOST_HELD", 2)
    hold = holder.Holder(tmp_path.relative_to(tmp_path) / "hold.sock", lambda: None)
    await hold.open()

    writers = []

    async def ask():
        reader, writer = await asyncio.open_unix_connection("hold.sock")
        writer.write(b"GET / HTTP/1.1\r\n\r\n")
        writers.append(writer)
        return reader, writer

    waiting = [await ask(), await ask()]
    await eventually(lambda: hold.held == 2)
    assert b"Too many requests" in await (await ask())[0].readuntil(b"}}")

    waiting.pop()[1].close()
    await eventually(lambda: hold.held == 1)
    monkeypatch.setattr(holder, "HOLD_SECONDS", 0.01)
    assert b"did not start in time" in await (await ask())[0].readuntil(b"}}")
    hold.close()
    assert (await waiting[0][0].readline()).startswith(b"HTTP/1.1 503")
    for writer in writers:
        writer.close()
