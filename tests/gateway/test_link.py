"""The gateway's link to a real shim on its own machine."""

import os
import subprocess
import sys

import pytest

from skerry.gateway.v1.internal_pb2 import AttemptLabels
from skerry_agent import processes
from skerry_agent.folder import Folder
from tests.gateway.rig import CONSUMERS, access, running_gateway, start_command, wait_for_file
from tests.support.waiting import eventually


@pytest.fixture
def folder(tmp_path):
    yield tmp_path / "agent"
    subprocess.run(
        [sys.executable, tmp_path / "agent/agent.pyz", "stop", tmp_path / "agent"], check=True
    )


@pytest.mark.parametrize("absent", CONSUMERS)
async def test_a_host_keeps_an_attempt_until_every_consumer_has_it(open_database, folder, absent):
    database, host, present = await open_database("gateway"), access(), {*CONSUMERS} - {absent}

    def has_end(gateway, consumer):
        if consumer == "logs":
            return gateway.logs[attempt_id] == b"hi\n"
        heard = gateway.fleets_heard if consumer == "hosts" else gateway.runs_heard
        return attempt_id in heard and heard[attempt_id].exit.code == 4

    async with running_gateway(database, folder, consumers=present) as first:
        await first.update(host)
        attempt_id = await first.start(host, "echo hi; exit 4")
        await eventually(lambda: all(has_end(first, consumer) for consumer in present))

    async with running_gateway(database, folder) as second:
        await eventually(lambda: not (folder / "attempts" / attempt_id).exists())

    assert has_end(second, absent)


async def test_a_host_whose_agent_cannot_start_is_reported_with_the_cause(open_database, tmp_path):
    (tmp_path / "file").touch()
    host = access()

    async with running_gateway(await open_database("gateway"), tmp_path / "file/agent") as gateway:
        reason = await gateway.why_unreachable(host)
        reply = await gateway.send(start_command(host, "true"))

    assert "Not a directory" in reason
    assert list(reply.errors.values()) == [reason]


async def test_the_local_shim_follows_the_gateways_path_and_engine(
    open_database, folder, monkeypatch
):
    database, host, seen = await open_database("gateway"), access(), []
    monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
    for engine in ("first", "first", "second"):
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/{engine}")
        async with running_gateway(database, folder) as gateway:
            await gateway.enrol(host)
        pid = int((folder / "shim.pid").read_text())
        seen.append(pid)
        environment = processes.read_proc(pid, "environ").decode()
        assert f"DOCKER_HOST=unix://{folder}/{engine}" in environment
        assert f"PATH={folder}/bin:" in environment

    assert seen[0] == seen[1] != seen[2]


async def test_removing_the_local_host_stops_its_agent_and_keeps_its_folder(open_database, folder):
    host = access()
    async with running_gateway(await open_database("gateway"), folder) as gateway:
        await gateway.enrol(host)
        await gateway.update(host, remove=[host])
        await gateway.state(host, "removed")

        assert processes.in_role(Folder(folder), "shim") == []
        assert (folder / "host_id").exists()
        assert (await gateway.enrol(access())).cpus


async def test_a_job_is_found_by_its_labels_only_while_it_runs(open_database, folder, tmp_path):
    host, labels = access(), AttemptLabels(project="main", run_name="train", node=1)
    async with running_gateway(await open_database("gateway"), folder) as gateway:
        await gateway.enrol(host)
        attempt_id = await gateway.start(host, wait_for_file(tmp_path / "go"), labels=labels)
        found = await eventually(lambda: gateway.outlets.running.find(("main", "train", 0, 1)))

        assert (found.attempt_id, found.is_local) == (attempt_id, True)
        assert gateway.outlets.running.find(("other", "train", 0, 1)) is None
        (tmp_path / "go").touch()
        await gateway.end(attempt_id)
        assert gateway.outlets.running.find(("main", "train", 0, 1)) is None
