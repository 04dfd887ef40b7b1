"""A deployment: replicas of every part, each run by `skerry serve`, with mutual TLS."""

import asyncio
import contextlib
import itertools
import os
import socket
import subprocess
import threading

import asyncpg
import grpc
import httpx
import psutil

from skerry import Client
from skerry_chassis import mutual_tls
from skerry_chassis.data_plane import READY_ANSWER
from skerry_embedded import health
from skerry_embedded.layout import SERVICES
from tests.support.system import SKERRY, System, unique_name
from tests.support.waiting import PATIENCE, until

_SETTINGS = {name: name.upper() for name in SERVICES} | {"agent-gateway": "GATEWAY"}


class Cluster(System):
    """Replica 0 and replica 1 of a part are on loopback addresses of their own."""

    def __init__(self, home, postgres, config="", replicas=2):
        super().__init__(home, config)
        self.numbers = range(replicas)
        self.running = {}
        self._postgres, self._database = postgres, unique_name("cluster")
        self._addresses = {}
        self._reservations = contextlib.ExitStack()

    def prepare(self):
        self._execute("postgres", f'CREATE DATABASE "{self._database}"')
        self.skerry("bootstrap", "keys", self.home / "keys")

    def up(self):
        self.prepare()
        # All at once on an empty database, so that they race to migrate it.
        self.start_parts(*itertools.product([*SERVICES, "envoy"], self.numbers))
        issued = self.skerry("bootstrap", "token", env=self.settings("agent-gateway", 0))
        self.address, self.token = self.address_of("api", 0), issued.stdout.decode().strip()
        self.environment |= {"SKERRY_ADDRESS": self.address, "SKERRY_TOKEN": self.token}
        self.client = self.client_of(0)
        for number in self.numbers:
            with self.client_of(number) as client:
                assert list(client.list_runs()) == []

    def down(self):
        if self.client:
            self.client.close()
        for process in self.running.values():
            process.kill()
            process.wait()
        self.end_tunnels("*")
        self._reservations.close()
        self._execute("postgres", f'DROP DATABASE IF EXISTS "{self._database}" WITH (FORCE)')

    def end_tunnels(self, number):
        for control in self.home.glob(f"run-{number}/traffic/*/control"):
            order = ["ssh", "-F", "/dev/null", "-S", "control", "-O", "exit", "host"]
            subprocess.run(order, cwd=control.parent, capture_output=True)

    def client_of(self, number, token=None):
        return Client(self.address_of("api", number), token or self.token, "main")

    def address_of(self, listener, number):
        """Bound and never listening, a socket keeps the port ours while its part is down."""
        if (listener, number) not in self._addresses:
            reservation = self._reservations.enter_context(socket.socket())
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reservation.bind((f"127.0.0.{number + 1}", 0))
            self._addresses[listener, number] = "{}:{}".format(*reservation.getsockname())
        return self._addresses[listener, number]

    def settings(self, part, number):
        def every(listener):
            return ",".join(self.address_of(listener, one) for one in self.numbers)

        settings = {
            "RUN_DIR": self.home / f"run-{number}",
            "CONFIG": self.home / "config.yml",
            "DATABASE_URL": self._postgres.url(self._database),
            "SERVICE_TOKEN_FILE": self.home / "keys/service-token",
            "ENCRYPTION_KEY_FILE": self.home / "keys/encryption-key",
            "MTLS_DIR": self.home / "keys/mtls",
            "LISTEN": self.address_of(part, number),
            "API_LISTEN": self.address_of("api", number),
            "SERVICES_LISTEN": self.address_of("services", number),
            "SERVICES_URL": f"http://{self.address_of('services', 0)}",
            "SSH_LISTEN": self.address_of("ssh", number),
            "JOB_METRICS_LISTEN": self.address_of("job-metrics", number),
            "JOB_METRICS_ADDRESS": every("job-metrics"),
            **{f"{setting}_ADDRESS": every(name) for name, setting in _SETTINGS.items()},
        }
        return {f"SKERRY_{name}": str(value) for name, value in settings.items()}

    def launch(self, *parts):
        (self.home / "logs").mkdir(exist_ok=True)
        for part, number in parts:
            with (self.home / "logs" / f"{part}.log").open("ab") as log:
                self.running[part, number] = subprocess.Popen(
                    [SKERRY, "serve", part],
                    env=self.environment | self.settings(part, number),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )

    def start_parts(self, *parts):
        self.launch(*parts)
        for part, number in parts:
            until(lambda: self._is_ready(part, number), f"{part} {number}")  # noqa: B023

    def signal_parts(self, signal, *parts):
        """Returns their exit codes, once they have ended."""
        for one in parts:
            self.running[one].send_signal(signal)
        return [self.running.pop(one).wait(PATIENCE) for one in parts]

    def heal(self):
        every = itertools.product([*SERVICES, "envoy"], self.numbers)
        self.start_parts(*(one for one in every if one not in self.running))

    @contextlib.contextmanager
    def without_database(self):
        allow = f'ALTER DATABASE "{self._database}" ALLOW_CONNECTIONS'
        sessions = f"pg_stat_activity WHERE datname = '{self._database}'"
        self._execute("postgres", f"{allow} false")
        try:
            self._execute("postgres", f"SELECT pg_terminate_backend(pid) FROM {sessions}")
            yield
        finally:
            self._execute("postgres", f"{allow} true")

    @contextlib.contextmanager
    def without_table(self, name):
        """Whoever reads it waits."""
        with asyncio.Runner() as runner:
            connection = runner.run(asyncpg.connect(self._postgres.url(self._database)))
            try:
                runner.run(connection.execute(f"BEGIN; LOCK TABLE {name}"))
                yield
            finally:
                runner.run(connection.close())

    def hosts_of(self, number, hosts):
        """Those that a gateway's own process has a connection to."""
        gateway = psutil.Process(self.running["agent-gateway", number].pid)
        ports = {one.raddr.port for one in gateway.net_connections("tcp") if one.raddr}
        return [host for host in hosts if host.port in ports]

    def shares(self, hosts):
        """Each gateway's hosts, once all serve and every host has just one of them."""

        def settled():
            phases = self.sql("SELECT phase FROM gateway.gateways WHERE has_envoy")
            held = [self.hosts_of(number, hosts) for number in self.numbers]
            counts = [sum(host in one for one in held) for host in hosts]
            return phases == [("serving",)] * len(held) and set(counts) == {1} and held

        return until(settled, "each host to have one gateway")

    def busiest_gateway(self, hosts):
        held = self.shares(hosts)
        return max(self.numbers, key=lambda number: len(held[number]))

    def takes_requests(self, number):
        with contextlib.suppress(httpx.TransportError):
            url = f"http://{self.address_of('api', number)}/readyz"
            return httpx.get(url, trust_env=False, verify=False).is_success
        return False

    def says_ready(self, number):
        folder = os.open(self.home / f"run-{number}", os.O_PATH)
        with socket.socket(socket.AF_UNIX) as gateway:
            gateway.settimeout(PATIENCE)
            gateway.connect(f"/proc/self/fd/{folder}/ready.sock")
            os.close(folder)
            gateway.sendall(b"?")
            return gateway.recv(1) == READY_ANSWER

    def sql(self, query):
        return self._execute(self._database, query)

    def _is_ready(self, part, number):
        log = self.home / "logs" / f"{part}.log"
        assert self.running[part, number].poll() is None, log.read_text()[-3000:]
        if part == "envoy":
            return self.takes_requests(number)
        with self.channel_to(part, number) as channel, contextlib.suppress(grpc.RpcError):
            return health.is_serving(channel, PATIENCE)
        return False

    def channel_to(self, part, number, certificates=None):
        """With the deployment's own certificate, or with that of another folder."""
        own = self.home / "keys/mtls"
        credentials = grpc.ssl_channel_credentials(
            (own / "ca.crt").read_bytes(),
            *(((certificates or own) / name).read_bytes() for name in ("tls.key", "tls.crt")),
        )
        options = [
            ("grpc.ssl_target_name_override", mutual_tls.INTERNAL_NAME),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
        ]
        return grpc.secure_channel(self.address_of(part, number), credentials, options)

    def _execute(self, database, query):
        async def fetch():
            connection = await asyncpg.connect(self._postgres.url(database))
            try:
                return [tuple(row) for row in await connection.fetch(query)]
            finally:
                await connection.close()

        return asyncio.run(fetch())


class Balancer:
    """In front of a service, as a load balancer is: it takes the ready Envoys in turn."""

    def __init__(self, cluster, app):
        self.system, self._path = cluster, f"/services/main/{app.name}/"
        self._ready, self._turns = list(cluster.numbers), itertools.count()
        self._is_over = threading.Event()
        self._checker = threading.Thread(target=self._check)

    def __enter__(self):
        self._checker.start()
        return self

    def __exit__(self, *_):
        self._is_over.set()
        self._checker.join()

    @property
    def url(self):
        ready = self._ready
        return self.url_at(ready[next(self._turns) % len(ready)])

    def url_at(self, number):
        return f"http://{self.system.address_of('services', number)}{self._path}"

    def _check(self):
        while not self._is_over.wait(0.25):
            ready = list(filter(self.system.takes_requests, self.system.numbers))
            self._ready = ready or self._ready
