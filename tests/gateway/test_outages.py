"""Hosts that are cut off, hung, rebooted or flooding."""

import asyncio
import os
import signal
import time

import pytest

from skerry.gateway.v1.internal_pb2 import AttemptLabels, ExitCause
from skerry_agent.sessions import frames
from skerry_gateway import courier, grace, link, shim_http, ssh_login, ssh_transport, turns
from skerry_gateway.entrances import Entrances
from tests.gateway.rig import access, running_gateway, start_command, wait_for_file
from tests.support.sshd import Sshd
from tests.support.waiting import eventually


@pytest.fixture
async def database(open_database):
    return await open_database("gateway")


@pytest.fixture
def sshd():
    with Sshd() as sshd:
        yield sshd


def shim_pid(sshd):
    return int((sshd.agent_dir / "shim.pid").read_text())


async def test_a_cut_within_the_grace_period_loses_nothing(database, sshd):
    async with running_gateway(database) as gateway:
        await gateway.enrol(host := access(sshd))
        job = await gateway.start(host, f"echo a; {wait_for_file('~/go')}; echo b; touch ~/gone")
        sshd.drop_connections()
        assert await gateway.output(host, "echo back") == "back\n"
        assert not any(state.unreachable for state in gateway.states[host.instance_id])

        sshd.cut()
        await gateway.state(host, "unreachable")
        (sshd.home / "go").touch()
        await eventually((sshd.home / "gone").exists)
        sshd.restore()

        assert (await gateway.end(job)).cause == ExitCause.EXIT_CAUSE_EXITED
        assert gateway.logs[job] == b"a\nb\n"
        assert not any(state.lost for state in gateway.states[host.instance_id])


async def test_a_host_is_lost_only_after_the_ends_that_it_told_of(database, sshd):
    async with running_gateway(database, grace_seconds=0.1, consumers=["hosts"]) as gateway:
        await gateway.enrol(host := access(sshd))
        job = await gateway.start(host, "exit 3")
        await eventually(
            lambda: job in gateway.fleets_heard and gateway.fleets_heard[job].exit.code
        )
        sshd.cut()
        await eventually(lambda: gateway.links.link(host.instance_id)._state.lost)
        assert not any(state.lost for state in gateway.states[host.instance_id])

        gateway.is_up["attempts"].set()
        assert "the port is closed" in (await gateway.state(host, "lost")).unreachable
        assert gateway.runs_heard[job].exit.code == 3
        sshd.restore()
        assert not (await gateway.state(host, "connected")).lost


async def test_time_that_the_gateway_is_frozen_is_not_counted(monkeypatch):
    monkeypatch.setattr(grace, "TICK_SECONDS", 0.01)
    ended = asyncio.Event()
    period = grace.Grace(0.1, ended.set)
    period.begin()
    time.sleep(0.2)  # The freeze itself.
    for _ in range(3):
        await asyncio.sleep(0)

    assert not period.is_over
    await ended.wait()
    assert period.is_over


async def test_a_host_that_goes_silent_is_noticed(database, sshd, monkeypatch):
    monkeypatch.setattr(ssh_login, "KEEPALIVE_SECONDS", 0.2)
    async with running_gateway(database) as gateway:
        await gateway.enrol(host := access(sshd))
        monkeypatch.setattr(ssh_login, "LOGIN_SECONDS", 0.2)
        sshd.freeze()

        states = gateway.states[host.instance_id]
        await eventually(lambda: "did not answer" in states[-1].unreachable)


async def test_a_rebooted_host_rejoins_and_tells_of_the_interruption(database, sshd):
    async with running_gateway(database) as gateway:
        await gateway.enrol(host := access(sshd))
        job = await gateway.start(host, "sleep 1000")
        sshd.reboot()

        assert (await gateway.end(job)).cause == ExitCause.EXIT_CAUSE_INTERRUPTED
        assert await gateway.output(host, "echo again") == "again\n"


async def test_a_session_outlives_the_shim_on_the_same_connection(database, sshd):
    async with running_gateway(database) as gateway:
        await gateway.enrol(host := access(sshd))
        await gateway.start(host, "sleep 1000", labels=AttemptLabels(project="p", run_name="r"))
        attempt = await eventually(lambda: gateway.outlets.running.find(("p", "r", 0, 0)))
        reader, writer = await Entrances(gateway.links).open_session(attempt)
        os.kill(shim_pid(sshd), signal.SIGKILL)
        assert await gateway.output(host, "echo new shim") == "new shim\n"

        request = b'{"kind": "exec", "command": "echo inside", "tty": null, "env": {}}'
        writer.write(bytes([frames.OPEN]) + len(request).to_bytes(4) + request)
        assert b"inside\n" in await reader.read()
        writer.close()
        assert (attempt.is_local, sshd.logins()) == (False, 1)


async def test_a_hung_shim_is_noticed_behind_a_healthy_sshd(database, sshd, monkeypatch):
    monkeypatch.setattr(link, "PING_SECONDS", 0.05)
    async with running_gateway(database) as gateway:
        await gateway.enrol(host := access(sshd))
        monkeypatch.setattr(shim_http, "CALL_SECONDS", 0.2)
        os.kill(hung := shim_pid(sshd), signal.SIGSTOP)
        try:
            await eventually(lambda: gateway.links.link(host.instance_id)._shim is None)
        finally:
            monkeypatch.undo()
            os.kill(hung, signal.SIGCONT)

        assert await gateway.output(host, "echo awake") == "awake\n"


async def test_a_slow_hosts_command_goes_on_while_others_are_served(database, sshd):
    with Sshd() as other:
        async with running_gateway(database) as gateway:
            await asyncio.gather(
                gateway.enrol(slow := access(sshd)), gateway.enrol(well := access(other))
            )
            sshd.freeze()
            late, prompt = start_command(slow, "echo late"), start_command(well, "echo prompt")

            assert (await gateway.send(late, prompt)).errors[late.attempt_id] == courier.SLOW
            await gateway.end(prompt.attempt_id)
            sshd.thaw()
            await gateway.end(late.attempt_id)
            await eventually(lambda: not gateway.links.link(slow.instance_id).courier._began)
            sshd.freeze()
            assert not (await gateway.send(late)).errors


async def test_a_flood_starves_no_other_job(database, sshd):
    async with running_gateway(database) as gateway:
        await gateway.enrol(host := access(sshd))
        script = (
            "head -c 20000000 /dev/zero; while :; do head -c 1000000 /dev/zero; sleep 0.01; done"
        )
        flood = await gateway.start(host, script, log_limit_bytes=2**26)
        await eventually(lambda: gateway.logs[flood])

        assert await gateway.output(host, "echo quiet") == "quiet\n"
        assert not gateway.runs_heard[flood].HasField("exit")


async def test_a_session_that_nobody_reads_holds_up_only_itself(database, sshd):
    async with running_gateway(database) as gateway:
        await gateway.enrol(host := access(sshd))
        await gateway.start(host, "sleep 1000", labels=AttemptLabels(project="p", run_name="r"))
        attempt = await eventually(lambda: gateway.outlets.running.find(("p", "r", 0, 0)))
        reader, writer = await Entrances(gateway.links).open_session(attempt)
        request = b'{"kind": "exec", "command": "cat /dev/zero", "tty": null, "env": {}}'
        writer.write(bytes([frames.OPEN]) + len(request).to_bytes(4) + request)
        await eventually(lambda: reader._paused)

        assert await gateway.output(host, "echo through") == "through\n"
        channel = writer.transport
        assert sum(len(data) for data, _ in channel._recv_buf) <= ssh_transport.WINDOW_BYTES
        assert len(await reader.readexactly(8 * 2**20)) == 8 * 2**20
        writer.close()


async def test_a_turn_that_never_ends_stops_counting():
    one_at_a_time = turns.Turns(1, seconds=0.01)
    async with one_at_a_time.take(), one_at_a_time.take():
        pass

    async with one_at_a_time.take():
        assert one_at_a_time._free.locked()


async def test_jobs_and_disconnects_leave_nothing_behind(database, sshd):
    def in_use():
        return len(asyncio.all_tasks()), len(os.listdir("/proc/self/fd"))

    async with running_gateway(database) as gateway:
        await gateway.enrol(host := access(sshd))
        await gateway.output(host, "true")
        tasks, descriptors = in_use()
        for _ in range(4):
            jobs = await asyncio.gather(*(gateway.start(host, "echo x") for _ in range(10)))
            sshd.drop_connections()
            assert [(await gateway.end(job)).code for job in jobs] == [0] * 10

        await eventually(lambda: not os.listdir(sshd.agent_dir / "attempts"))
        # The last jobs may have ended before their connection did.
        await eventually(lambda: sshd.connections() == 1)
        await eventually(lambda: in_use()[0] <= tasks and in_use()[1] <= descriptors)
        await gateway.update(disconnect=[host])
        await eventually(lambda: sshd.connections() == 0)
