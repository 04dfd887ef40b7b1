"""Samples of jobs, and the end of those whose GPUs are idle."""

import asyncio
import json
import os
import subprocess

import pytest

from skerry_agent.idleness import Idleness
from skerry_agent.scraping import scrape
from tests.agent.driver import container_of, until
from tests.support.gpus import StandInGpus

WATCH = {"metrics_port": 0, "metrics_path": "", "idle_percent": 10, "idle_ms": 0}


def samples(agent):
    found = json.loads(agent.call("POST", "/v1/samples", {"interval_ms": 60_000}))
    return {one["attempt_id"]: one for one in found}


@pytest.mark.parametrize(
    ("history", "ends_at"),
    [
        ("0000", 3),
        ("00+0000", 6),
        ("00?0000", 6),
        ("00   0000", 8),
        ("000=000=", None),
        ("????????", None),
    ],
)
def test_only_a_whole_window_of_idle_samples_counts(history, ends_at):
    """One sample each 10 s: idle, busy, at the threshold, unknown, or not taken."""
    idleness, percents = (
        Idleness({**WATCH, "idle_ms": 30_000}),
        {"0": 9, "+": 80, "=": 10, "?": None},
    )

    def is_over(turn, mark):
        gpus = [{"id": "a", "utilization_percent": 99}]
        gpus.append({"id": "b", "utilization_percent": percents[mark]})
        return "GPU b" in idleness.verdict(gpus, 1000 + 10 * turn, 10)

    ends = (turn for turn, mark in enumerate(history) if mark != " " and is_over(turn, mark))
    assert next(ends, None) == ends_at


def test_an_idle_gpu_ends_only_its_own_job(make_agent, tmp_path):
    gpus = StandInGpus(tmp_path / "gpus", 3)
    gpus.cards[0]["utilization.gpu"], gpus.cards[1]["utilization.gpu"] = "0", "[N/A]"
    gpus.save()
    agent = make_agent(env={**os.environ, "PATH": gpus.path})
    agent.up()
    idle, unknown, busy = (
        agent.start_ready("echo ready; sleep 1000", gpus=[card["uuid"]], watch=WATCH)
        for card in gpus.cards
    )

    until(lambda: set(samples(agent)) == {unknown, busy})

    state = agent.exited(idle)
    assert state["cause"] == "idle_gpu" and gpus.cards[0]["uuid"] in state["message"]
    assert samples(agent)[unknown]["gpus"][0]["utilization_percent"] is None


def test_a_slow_scrape_between_samples_is_no_gap():
    idleness, gpus = Idleness({**WATCH, "idle_ms": 8000}), [{"id": "a", "utilization_percent": 0}]
    assert [bool(idleness.verdict(gpus, at, 1)) for at in (100, 104, 108)] == [False, False, True]


@pytest.mark.parametrize(
    ("path", "error"), [("/m", ""), ("/loop", "status 200"), ("/short", "cut short")]
)
async def test_a_scrape_follows_one_redirect_and_must_be_whole(path, error):
    replies = {
        b"/m": b"307 Moved\r\nLocation: http://localhost/m/\r\n\r\n",
        b"/loop": b"307 Moved\r\nLocation: /loop\r\n\r\n",
        b"/m/": b"200 OK\r\nContent-Length: 4\r\n\r\na 1\n",
        b"/short": b"200 OK\r\nContent-Length: 9\r\n\r\na 1\n",
    }

    async def answer(reader, writer):
        writer.write(b"HTTP/1.0 " + replies[(await reader.readuntil(b"\r\n\r\n")).split()[1]])
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        packed, why = await scrape({**WATCH, "metrics_port": port, "metrics_path": path})

    assert (bool(packed), error in why) == (not error, True)


def test_a_container_is_sampled_and_its_metrics_port_is_published_on_loopback(make_agent, docker):
    agent = make_agent(env={**os.environ, "DOCKER_HOST": docker.host})
    agent.up()
    script = "mkdir /w; echo 'a 1' > /w/m; httpd -p 9100 -h /w; echo ready; while :; do :; done"
    watch = {**WATCH, "metrics_port": 9100, "metrics_path": "/m", "idle_percent": 0}
    container = container_of(docker.image, host_network=False)
    job = agent.start_ready(script, container=container, watch=watch)

    until(lambda: (one := samples(agent).get(job)) and one["cpus"] and one["memory_bytes"])

    ((published,),) = (one["Ports"] for one in docker.containers())
    fetch = docker.inside(
        "busybox", "wget", "-qO-", f"http://127.0.0.1:{published['PublicPort']}/m"
    )
    assert (published["IP"], subprocess.check_output(fetch)) == ("127.0.0.1", b"a 1\n")
    agent.stop(job, abort=True)
    agent.exited(job)


def test_a_gated_attempt_waits_through_a_restart_of_the_shim(own_agent, tmp_path):
    agent = own_agent
    stopped, released = (agent.start(f"touch {tmp_path}/{n}", gated=True) for n in "ab")
    agent.shim().kill()
    agent.up()
    until(lambda: [one["at_gate"] for one in agent.states().values()] == [True, True])

    agent.stop(stopped)
    agent.call(
        "POST", "/v1/commands", {"now_us": 1, "starts": [], "stops": [], "releases": [released]}
    )

    assert [agent.exited(one)["cause"] for one in (stopped, released)] == ["stopped", "exited"]
    assert [one.name for one in tmp_path.glob("?")] == ["b"]
