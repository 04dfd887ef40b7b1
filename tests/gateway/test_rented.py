"""Machines that come and go, here the example provider's."""

import asyncio
import base64
import gc
import signal
import socket
import subprocess
import weakref

import psutil
import pytest
from sqlalchemy import select

from skerry.gateway.v1 import internal_pb2 as internal
from skerry_agent import processes
from skerry_chassis.ids import new_id
from skerry_gateway import boot, courier, link
from skerry_gateway.tables import host_keys, hosts
from tests.gateway.rig import access, running_gateway
from tests.support.provider import ExampleProvider
from tests.support.sshd import Sshd, make_key
from tests.support.waiting import eventually

NEVER = (3600, 3600)


@pytest.fixture
async def database(open_database):
    return await open_database("gateway")


@pytest.fixture
def only_booting_hosts_are_retried(monkeypatch):
    for pace in ("WITHIN_GRACE", "AFTER_GRACE", "AFTER_LASTING_FAULT"):
        monkeypatch.setattr(link, pace, NEVER)


def rented(sshd, **changes):
    host = access(sshd, **changes)
    host.rented = True
    return host


@pytest.mark.usefixtures("only_booting_hosts_are_retried")
async def test_a_booting_machine_is_tried_until_it_has_sshd_and_then_its_key(database, tmp_path):
    with Sshd() as sshd:
        key = make_key(tmp_path / "key")
        host = rented(sshd, private_key=key.read_text())
        sshd.cut()
        async with running_gateway(database) as gateway:
            assert "does not answer yet" in await gateway.why_unreachable(host)

            sshd.restore()
            states = gateway.states[host.instance_id]
            await eventually(lambda: "refused the key" in states[-1].unreachable)
            (sshd.folder / "key.pub").write_text(key.with_suffix(".pub").read_text())

            await gateway.state(host, "connected")
            sshd.cut()
            assert "the port is closed" in (await gateway.state(host, "unreachable")).unreachable


async def test_a_booting_machine_that_drops_packets_gets_no_long_wait(database):
    with Sshd() as sshd, socket.create_server(("127.0.0.1", 0), backlog=0) as deaf:
        with socket.create_connection(deaf.getsockname()):  # It fills the backlog.
            async with running_gateway(database) as gateway:
                why = await gateway.why_unreachable(rented(sshd, port=deaf.getsockname()[1]))
        assert "does not answer yet" in why


async def test_a_machine_that_never_came_up_is_tried_like_any_host(database, monkeypatch):
    monkeypatch.setattr(boot, "LONGEST_BOOT_SECONDS", 0)
    with Sshd() as sshd:
        sshd.cut()
        async with running_gateway(database) as gateway:
            assert "the port is closed" in await gateway.why_unreachable(rented(sshd))


async def test_a_new_machine_at_an_old_address_gets_a_pin_of_its_own(database, tmp_path):
    with Sshd() as sshd:
        async with running_gateway(database) as gateway:
            old, new = rented(sshd), rented(sshd)
            await gateway.enrol(old)
            sshd.env["SKERRY_AGENT_DIR"] = str(sshd.home / "new")
            old_agent, sshd.agent_dir = sshd.agent_processes(), sshd.home / "new"
            sshd.change_host_key()
            processes.send(old_agent, signal.SIGKILL)

            await gateway.enrol(new)

            states = gateway.states[old.instance_id]
            await eventually(lambda: "has changed" in states[-1].unreachable)


async def test_a_deleted_machine_leaves_nothing_here_or_there(database, tmp_path, monkeypatch):
    monkeypatch.setattr(courier, "OUTCOME_KEPT_SECONDS", 0.2)
    key = make_key(tmp_path / "key")
    with ExampleProvider(tmp_path / '100% "odd" é') as provider:
        order = {"installation": new_id(), "id": new_id(), "region": "here"}
        public_key = key.with_suffix(".pub").read_text().strip()
        made = provider.call("create", **order, instance_type="h100-8", public_key=public_key)
        login = internal.SshLogin(
            hostname=made["host"], port=made["port"], user=made["user"], private_key=key.read_text()
        )
        host = internal.HostAccess(instance_id=made["id"], version=1, rented=True)
        host.ssh.host.CopyFrom(login)
        async with running_gateway(database) as gateway:
            assert len((await gateway.enrol(host)).gpus) == 8
            attempt = await gateway.start(host, "(setsid sleep 1000 & echo $!); sleep 1000")
            daemon = psutil.Process(int(await eventually(lambda: gateway.logs[attempt])))
            where = ["-p", str(made["port"]), "-i", key, f"{made['user']}@{made['host']}"]
            unchecked = [
                "-F/dev/null",
                "-oStrictHostKeyChecking=no",
                "-oUserKnownHostsFile=/dev/null",
            ]
            ask = ["ssh", *unchecked, *where, 'printf %s "$HOME"']
            said = await asyncio.to_thread(subprocess.run, ask, capture_output=True, text=True)
            assert said.stdout.endswith(f"/{made['id']}/home")
            its_link = weakref.ref(gateway.links.link(host.instance_id))

            provider.vanish(made["id"])
            await gateway.state(host, "unreachable")
            await gateway.update(disconnect=[host])

            await eventually(lambda: gc.collect() >= 0 and its_link() is None, "the link to go")
            assert await database.execute(select(hosts)) == []
            assert await database.execute(select(host_keys)) == []
        assert provider.processes() == []
        assert not daemon.is_running() or daemon.status() == psutil.STATUS_ZOMBIE


async def test_a_machine_must_show_the_host_key_that_it_was_launched_with(database, tmp_path):
    with Sshd() as sshd:
        issued, host = make_key(tmp_path / "issued"), rented(sshd)
        host.ssh.host.host_key = base64.b64decode(issued.with_suffix(".pub").read_text().split()[1])
        async with running_gateway(database) as gateway:
            assert "not the one that it was launched with" in await gateway.why_unreachable(host)
            assert (sshd.logins(), await database.execute(select(host_keys))) == (0, [])

            sshd.cut()
            for suffix in ("", ".pub"):
                (sshd.folder / f"host_key{suffix}").write_text(
                    issued.with_suffix(suffix).read_text()
                )
            sshd.restore()

            await gateway.state(host, "connected")
