"""Keeping a way open to each replica that is on an SSH host."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Final, NoReturn

from skerry_chassis.outages import backoff, report
from skerry_gateway.links import Links
from skerry_gateway.traffic.clusters import Address
from skerry_gateway.traffic.control_line import ControlLine, Hung
from skerry_gateway.traffic.master import Master, socket_of
from skerry_gateway.transport import HostError, cause

# Connections may outlive their forwards, and the next replica may be on its way.
LINGER_SECONDS: Final = 2.0
PING_SECONDS: Final = 15.0
RETRY_SECONDS: Final = (0.1, 5.0)


class Tunnel:
    def __init__(self, master: Master, instance_id: str, links: Links) -> None:
        self.master = master
        self.wanted: Mapping[str, int] = {}  # Ports, by attempt.
        self.open: dict[str, int] = {}
        self.problem = ""
        self.has_work = asyncio.Event()
        self._instance_id = instance_id
        self._links = links

    async def run(self, on_news: Callable[[], None]) -> None:
        """Return once no replica needs it."""
        failures = 0
        while True:
            try:
                await self._serve(on_news)
                return
            except Exception as error:
                # Not at its first silence while requests may be on it, since it may yet go on.
                if isinstance(error, Hung) and not self.open:
                    await self.master.kill()
                failures = 0 if self.open else failures + 1
                if cause(error) != self.problem:
                    report(f"tunnel to {self._instance_id}", error)
                self.problem = cause(error)
                self.open = {}
                on_news()
            if not self.wanted:
                return
            await asyncio.sleep(backoff(failures, *RETRY_SECONDS))

    async def _serve(self, on_news: Callable[[], None]) -> None:
        line = await self.master.attach()
        if line is None and self.wanted:
            way, host_keys = await self._links.way_to(self._instance_id)
            async with self._links.login_turns(way).take():
                await self.master.start(way, host_keys)
            line = await self.master.attach()
        if line is None:
            raise HostError("The SSH connection for requests is not open.")
        line.end.add_done_callback(lambda _: self.has_work.set())
        with contextlib.closing(line):
            while not line.end.done():
                self.has_work.clear()
                await self._align(line)
                self.problem = ""
                on_news()
                await self._await_work(line)
                if not (self.has_work.is_set() or self.wanted):
                    return
        raise HostError("The SSH connection for requests broke.")

    async def _await_work(self, line: ControlLine) -> None:
        """A master that hangs would otherwise keep taking requests, and answer none."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PING_SECONDS if self.open else LINGER_SECONDS):
                    await self.has_work.wait()
            if self.has_work.is_set() or not self.open:
                return
            await line.ping()

    async def _align(self, line: ControlLine) -> None:
        wanted = self.wanted
        if new := {name: port for name, port in wanted.items() if name not in self.open}:
            await self.master.forward(line, new)
            self.open |= new
        if old := {name: port for name, port in self.open.items() if name not in wanted}:
            self.open = {name: port for name, port in self.open.items() if name not in old}
            await self.master.cancel(line, old)


class Tunnels:
    def __init__(self, folder: Path, links: Links, on_news: Callable[[str], None]) -> None:
        self._folder = folder
        self._links = links
        self._on_news = on_news
        self._tunnels: dict[str, Tunnel] = {}
        self._unstarted: asyncio.Queue[str] = asyncio.Queue()

    async def adopt(self, wanted: Mapping[str, Mapping[str, int]]) -> None:
        """Take over the masters that an earlier gateway left, with their forwards."""
        for folder in self._folder.glob("*/"):
            tunnel = self._tunnel(folder.name)
            if await tunnel.master.is_running():
                ports, present = wanted.get(folder.name, {}), tunnel.master.forwards()
                tunnel.open = {name: port for name, port in ports.items() if name in present}
        self.want(wanted)

    def want(self, wanted: Mapping[str, Mapping[str, int]]) -> None:
        """The ports of all replicas, by instance and attempt."""
        for instance_id in wanted.keys() | self._tunnels.keys():
            if not self._links.is_local(instance_id):
                tunnel, ports = self._tunnel(instance_id), wanted.get(instance_id, {})
                if ports != tunnel.wanted:
                    tunnel.wanted = ports
                    tunnel.has_work.set()

    def address(self, instance_id: str, attempt_id: str, port: int) -> Address:
        if self._links.is_local(instance_id):
            return port
        return socket_of(f"{self._folder}/{instance_id}", attempt_id)

    def is_open(self, instance_id: str, attempt_id: str) -> bool:
        tunnel = self._tunnels.get(instance_id)
        return attempt_id in tunnel.open if tunnel else self._links.is_local(instance_id)

    def problem(self, instance_id: str) -> str:
        return self._tunnels[instance_id].problem if instance_id in self._tunnels else ""

    @property
    def have_all_been_tried(self) -> bool:
        return all(one.problem or one.open == one.wanted for one in self._tunnels.values())

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._keep(await self._unstarted.get()))

    async def _keep(self, instance_id: str) -> None:
        tunnel = self._tunnels[instance_id]
        while True:
            await tunnel.run(lambda: self._on_news(instance_id))
            await tunnel.master.end()
            if not tunnel.wanted:
                del self._tunnels[instance_id]
                return

    def _tunnel(self, instance_id: str) -> Tunnel:
        if instance_id not in self._tunnels:
            master = Master(self._folder / instance_id)
            self._tunnels[instance_id] = Tunnel(master, instance_id, self._links)
            self._unstarted.put_nowait(instance_id)
        return self._tunnels[instance_id]
