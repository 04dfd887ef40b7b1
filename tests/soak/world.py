"""A server with its local fleet, a cluster of SSH hosts, and a fleet that rents machines."""

import contextlib
import threading
import time

import psutil

from skerry import Client
from skerry_agent import processes
from skerry_embedded.layout import SERVICES, Home
from skerry_embedded.state import Plan, State
from tests.soak.hosts import Agent, SshHost
from tests.support.fleets import SshFleet
from tests.support.network import Network
from tests.support.provider import ExampleProvider
from tests.support.system import PRICED, System

SSH_HOSTS = ("host-a", "host-b", "host-c")
HOSTS = (*SSH_HOSTS, "local")
RENTED = "rented"
PARTS = (*SERVICES, "envoy", "redis", "postgres")
MOST_MACHINES = 2
_SETTINGS = "host_grace: 5s\nmetrics_interval: 5s\n"
_ELASTIC = f"{{type: fleet, name: {RENTED}, nodes: 0..{MOST_MACHINES}, idle_duration: 2s}}"


class World(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.records = folder, folder / "records"
        self.home = Home(folder / "home")

    def __enter__(self):
        with contextlib.ExitStack() as made:
            self._build(made.enter_context)
            self.push(made.pop_all())
        return self

    def _build(self, enter):
        self.records.mkdir(parents=True)
        network = enter(Network())
        self.hosts = {name: enter(SshHost(self.folder / name, network)) for name in SSH_HOSTS}
        self.hosts["host-a"].set_clock(-400 * 86400)
        self.agents = {name: host.agent for name, host in self.hosts.items()}
        self.agents["local"] = Agent(self.home.local_agent)
        self.provider = enter(ExampleProvider(self.folder / "provider"))
        self.sightings = enter(Sightings(self.provider))
        self.system = enter(System(self.home.root, PRICED + _SETTINGS + self.provider.config))
        # By its home, so that it follows a new supervisor to its new port.
        self.client = enter(Client(home=self.home.root))
        sshds = [host.sshd for host in self.hosts.values()]
        self.cluster = SshFleet(self.system, *sshds, placement="cluster")
        self.cluster.apply()
        self.client.apply_fleet(_ELASTIC)
        self.instances = {
            one.name: name
            for one in self.cluster.instances()
            for name, host in self.hosts.items()
            if f"@{host.sshd.address}:" in one.address
        }
        self.instances[self.client.get_fleet("local").instances[0].name] = "local"

    def services_url(self):
        return Plan.load(self.home).services_url

    def processes_of(self, part):
        """With its children only for PostgreSQL, whose work they do."""
        state = State.load(self.home)
        known = {"supervisor": state.supervisor, **state.living_parts()}.get(part)
        if not (known and known.is_alive() and (found := processes.look_up(known.pid))):
            return []
        below = processes.descendants([found.pid], processes.scan()) if part == "postgres" else []
        return [found, *below]

    def masters(self):
        """The gateway's OpenSSH masters, which carry services' requests."""
        folder = f"{self.home.traffic.resolve()}/"
        found = []
        for one in processes.scan():
            if one.alive and processes.read_proc(one.pid, "comm") == b"ssh\n":
                with contextlib.suppress(psutil.Error):
                    if psutil.Process(one.pid).cwd().startswith(folder):
                        found.append(one)
        return found


class Sightings:
    """When each of the provider's machines was first and last seen, and the most at one time."""

    def __init__(self, provider):
        self.times, self.most = {}, 0
        self._provider, self._is_over = provider, threading.Event()
        self._watcher = threading.Thread(target=self._watch)

    def __enter__(self):
        self._watcher.start()
        return self

    def __exit__(self, *_):
        self._is_over.set()
        self._watcher.join()

    def _watch(self):
        while not self._is_over.wait(0.2):
            # A machine that is in both listings was there at the time between them.
            with contextlib.suppress(FileNotFoundError):
                before, now = self._provider.machines(), time.time()
                present = before.keys() & self._provider.machines().keys()
                self.most = max(self.most, len(present))
                for id_ in present:
                    self.times[id_] = (self.times.get(id_, (now,))[0], now)
