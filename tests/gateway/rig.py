"""The gateway's host side in the test's own process, with stand-ins for runs and fleets."""

import asyncio
import contextlib
from collections import defaultdict

from skerry.common.v1.internal_pb2 import Ack
from skerry.gateway.v1 import internal_pb2 as internal
from skerry_agent import bundle
from skerry_chassis.ids import new_id
from skerry_chassis.sealing import Sealer
from skerry_gateway.host_servicer import HostServicer
from skerry_gateway.host_store import HostStore
from skerry_gateway.links import Links
from skerry_gateway.outlets import Outlets
from tests.support.services import running
from tests.support.waiting import eventually

BUNDLE = bundle.build()
CONSUMERS = ("attempts", "hosts", "logs")


def login(sshd, **changes):
    fields = {"hostname": "127.0.0.1", "port": sshd.port, "user": sshd.user}
    return internal.SshLogin(**fields | {"private_key": sshd.key_file.read_text()} | changes)


def access(sshd=None, jump=None, label="gpus-0 in fleet gpus", env=None, **changes):
    """Of a new instance: the local host, if there is no sshd."""
    host = internal.HostAccess(instance_id=new_id(), label=label, env=env, version=1)
    if sshd is None:
        host.local.SetInParent()
    else:
        host.ssh.CopyFrom(internal.SshTransport(host=login(sshd, **changes), jump=jump))
    return host


class Gateway:
    def __init__(self, database, local_folder, grace_seconds, consumers):
        self.outlets = Outlets()
        store = HostStore(database, Sealer(bytes(32)))
        self.links = Links(store, self.outlets, local_folder, grace_seconds)
        self.servicer = HostServicer(self.links, self.outlets)
        self.states = defaultdict(list)
        self.runs_heard, self.fleets_heard = {}, {}
        self.logs = defaultdict(bytearray)
        self.is_up = {name: asyncio.Event() for name in CONSUMERS}
        for name in consumers:
            self.is_up[name].set()

    async def update(self, *connect, disconnect=(), remove=()):
        request = internal.UpdateHostsRequest(
            connect=connect,
            disconnect=[host.instance_id for host in disconnect],
            remove=[host.instance_id for host in remove],
        )
        await self.servicer.UpdateHosts(request, None)

    async def state(self, host, field):
        """Wait until the host's latest state has this field set."""

        def latest():
            state = [None, *self.states[host.instance_id]][-1]
            is_current = state and state.version == host.version
            return is_current and field in [one.name for one, _ in state.ListFields()] and state

        return await eventually(latest, (field, self.states))

    async def enrol(self, host):
        await self.update(host)
        return (await self.state(host, "connected")).connected

    async def why_unreachable(self, host):
        await self.update(host)
        return (await self.state(host, "unreachable")).unreachable

    async def send(self, *commands):
        request = internal.SendCommandsRequest(commands=commands)
        return await self.servicer.SendCommands(request, None)

    async def start(self, host, script, **fields):
        command = start_command(host, script, **fields)

        async def is_taken():
            return not (await self.send(command)).errors

        await eventually(is_taken)
        return command.attempt_id

    async def end(self, attempt_id):
        """Wait for the attempt's end and for all its output."""
        report = await eventually(
            lambda: (one := self.runs_heard.get(attempt_id)) and one.HasField("exit") and one
        )
        await eventually(lambda: len(self.logs[attempt_id]) >= report.exit.log_size)
        return report.exit

    async def output(self, host, script, **fields):
        attempt_id = await self.start(host, script, **fields)
        await self.end(attempt_id)
        return self.logs[attempt_id].decode()

    async def consume(self, name):
        async def acks():
            while True:
                yield Ack()

        async for batch in getattr(self.outlets, name).feed.serve(acks()):
            await self.is_up[name].wait()
            getattr(self, f"_take_{name}")(batch)

    def _take_attempts(self, batch):
        self.runs_heard.update((one.attempt_id, one) for one in batch.reports)

    def _take_hosts(self, batch):
        self.fleets_heard.update((one.attempt_id, one) for one in batch.attempts)
        for state in batch.hosts:
            self.states[state.instance_id].append(state)

    def _take_logs(self, batch):
        for piece in batch.pieces:
            log = self.logs[piece.attempt_id]
            log += bytes(max(0, piece.offset - len(log)))
            log[piece.offset : piece.offset + len(piece.data)] = piece.data


def start_command(host, script, **fields):
    start = internal.Start(**{"script": script, "log_limit_bytes": 2**28} | fields)
    return internal.Command(instance_id=host.instance_id, attempt_id=new_id(), start=start)


def wait_for_file(path):
    return f"until [ -e {path} ]; do sleep 0.1; done"


@contextlib.asynccontextmanager
async def running_gateway(
    database, local_folder=None, *, grace_seconds=120, consumers=CONSUMERS, bundle=BUNDLE
):
    gateway = Gateway(database, local_folder, grace_seconds, consumers)
    await gateway.links.load(bundle)
    outlets = [getattr(gateway.outlets, name).run() for name in CONSUMERS]
    async with running(gateway.links.run(), *outlets, *map(gateway.consume, CONSUMERS)):
        yield gateway
