"""The hosts that the gateway knows, and its links to those that it holds."""

import asyncio
import logging
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn
from weakref import WeakValueDictionary

from skerry.gateway.v1.internal_pb2 import HostAccess, SshTransport
from skerry_gateway.boot import Boot
from skerry_gateway.enrolment import Enrolment, Installation
from skerry_gateway.host_store import Host, HostStore, Stage, server_name
from skerry_gateway.link import Link
from skerry_gateway.local_transport import LocalTransport
from skerry_gateway.outlets import Outlets
from skerry_gateway.transport import HostError, Transport
from skerry_gateway.turns import Turns

# By default sshd begins to drop connections when 10 have not yet logged in.
LOGINS_PER_JUMP_HOST = 8
# So that thousands of handshakes at start-up do not make each other time out.
DIRECT_LOGINS = 32


class Links:
    def __init__(
        self,
        store: HostStore,
        outlets: Outlets,
        local_folder: Path,
        grace_seconds: float,
        share: Callable[[str], bool] | None = None,
    ) -> None:
        """`share` says whether a host is this replica's. Without it, all are."""
        self._share = share
        self._store = store
        self.outlets = outlets
        self._local_folder = local_folder
        self._grace_seconds = grace_seconds
        self._hosts: dict[str, Host] = {}
        self._links: dict[str, Link] = {}
        self._jump_turns: WeakValueDictionary[tuple[str, int], Turns] = WeakValueDictionary()
        self._direct_turns = Turns(DIRECT_LOGINS, seconds=0.25)
        self._updating = asyncio.Lock()
        self._changed = asyncio.Event()

    async def load(self, bundle: bytes) -> None:
        installation_id = await self._store.installation_id()
        self._installation = Installation(installation_id, bundle, self._hosts.__contains__)
        for host in await self._store.load():
            self._adopt(host)

    async def update(
        self,
        connect: Sequence[HostAccess] = (),
        disconnect: Sequence[str] = (),
        remove: Sequence[str] = (),
    ) -> None:
        if self._share:
            await self.catch_up()
        async with self._updating:
            changed = self._changes(connect, remove)
            for instance_id in disconnect:
                changed.pop(instance_id, None)
            if changed or disconnect:
                await self._store.save(changed.values(), disconnect)
            self._apply(changed.values(), self._hosts.keys() & disconnect)

    async def catch_up(self) -> None:
        """Learn what other replicas have been told."""
        async with self._updating:
            changed, present = await self._store.news()
            self._apply(changed, self._hosts.keys() - present)

    def holds(self, instance_id: str) -> bool:
        return self._share is None or self._share(instance_id)

    def reconsider(self) -> None:
        """Follow a change of which hosts this gateway holds."""
        self._apply(list(self._hosts.values()), ())

    def is_linked(self, instance_id: str) -> bool:
        return instance_id in self._links

    def link(self, instance_id: str) -> Link:
        self._host(instance_id)
        if instance_id not in self._links:
            raise HostError("The host is moving to another gateway.")
        return self._links[instance_id]

    def is_local(self, instance_id: str) -> bool:
        return instance_id in self._hosts and not self._hosts[instance_id].access.HasField("ssh")

    async def way_to(self, instance_id: str) -> tuple[SshTransport, dict[str, bytes]]:
        """How to log in to an SSH host, and the pinned keys of the `host` and of its `jump`."""
        if self._share and instance_id not in self._hosts:
            await self.catch_up()  # News of a route can outrun that of its host.
        way, pinned = self._host(instance_id).access.ssh, self._store.keys_of(instance_id)
        if self._share:
            await pinned.reload()
        names = {"host": server_name("host", way.host), "jump": server_name("jump host", way.jump)}
        return way, {role: key for role, name in names.items() if (key := pinned.get(name))}

    def login_turns(self, way: SshTransport) -> Turns:
        if not way.HasField("jump"):
            return self._direct_turns
        jump = (way.jump.hostname, way.jump.port)
        return self._jump_turns.setdefault(jump, Turns(LOGINS_PER_JUMP_HOST, seconds=2))

    async def new_transport(self, instance_id: str) -> Transport:
        """One more way to a host, whoever holds it."""
        await self.way_to(instance_id)
        return self._transport(self._host(instance_id).access, Boot(is_expected=False))

    def _host(self, instance_id: str) -> Host:
        if instance_id not in self._hosts:
            raise HostError("The gateway does not know the host.")
        return self._hosts[instance_id]

    def _apply(self, changed: Iterable[Host], gone: Collection[str]) -> None:
        for host in changed:
            self._adopt(host)
        for instance_id in gone:
            del self._hosts[instance_id]
            self._links.pop(instance_id, None)
            self._changed.set()
        if gone:
            self._retry_contested()

    async def run(self) -> NoReturn:
        running: dict[Link, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._changed.wait()
                self._changed.clear()
                self._align(running, tasks)

    def _align(self, running: dict[Link, asyncio.Task[None]], tasks: asyncio.TaskGroup) -> None:
        for link in running.keys() - self._links.values():
            running.pop(link).cancel()
        for instance_id, link in self._links.items():
            if link not in running:
                is_removed = self._hosts[instance_id].stage is Stage.REMOVED
                record = partial(self._record_removal, instance_id, link)
                running[link] = tasks.create_task(link.run(None if is_removed else record))

    def _changes(self, connect: Sequence[HostAccess], remove: Sequence[str]) -> dict[str, Host]:
        changed = {}
        for access in connect:
            known = self._hosts.get(access.instance_id)
            if known is None or access.version > known.access.version:
                # Parsed afresh, since a part of the request would keep all of it in memory.
                changed[access.instance_id] = Host(
                    HostAccess.FromString(access.SerializeToString())
                )
        for instance_id in remove:
            host = changed.get(instance_id) or self._hosts.get(instance_id)
            if host and host.stage is Stage.KEPT:
                changed[instance_id] = replace(host, stage=Stage.LEAVING)
        return changed

    def _adopt(self, host: Host) -> None:
        access = host.access
        known = self._hosts.get(access.instance_id)
        self._hosts[access.instance_id] = host
        if not self.holds(access.instance_id):
            if self._links.pop(access.instance_id, None):
                self._changed.set()
            return
        is_current = known and known.access.version == access.version
        if not (is_current and access.instance_id in self._links):
            boot = Boot(is_expected=access.rented)
            enrolment = Enrolment(self._installation, access, self._transport(access, boot))
            link = Link(access, enrolment, self.outlets, self._grace_seconds, boot)
            self._links[access.instance_id] = link
            self._changed.set()
        if host.stage is Stage.LEAVING:
            self._links[access.instance_id].leaving.set()
            self._links[access.instance_id].try_now()

    async def _record_removal(self, instance_id: str, link: Link) -> None:
        async with self._updating:
            if self._links.get(instance_id) is link:
                await self._store.note_removal(instance_id)
                self._hosts[instance_id] = replace(self._hosts[instance_id], stage=Stage.REMOVED)
        self._retry_contested()

    def _retry_contested(self) -> None:
        """The instance that had their host may be the one that has just gone."""
        for link in self._links.values():
            if link.is_contested:
                link.try_now()

    def _transport(self, access: HostAccess, boot: Boot) -> Transport:
        if not access.HasField("ssh"):
            return LocalTransport(self._local_folder)
        # Imported late, since it is slow to load. It logs every channel, and warns of old ciphers.
        logging.getLogger("asyncssh").setLevel(logging.WARNING)
        with warnings.catch_warnings(action="ignore"):
            from skerry_gateway import ssh_transport

        return ssh_transport.SshTransport(
            access.ssh, self._store.keys_of(access.instance_id), self.login_turns(access.ssh), boot
        )
