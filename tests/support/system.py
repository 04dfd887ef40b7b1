"""A whole Skerry in a home of its own, driven as a user would drive it."""

import asyncio
import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import asyncpg
import grpc

from skerry import Client
from skerry.home import read_credentials
from skerry.offers.v1.internal_pb2 import MarkOffersRequest
from skerry.offers.v1.internal_pb2_grpc import MatchServiceStub
from skerry.runs.v1.spec_pb2 import RUN_TYPE_TASK, RunSpec
from skerry_embedded import postgres
from skerry_embedded.layout import Home
from skerry_embedded.status import read_status
from tests.support.template import furnish
from tests.support.waiting import PATIENCE, until

SKERRY = Path(sys.executable).with_name("skerry")
# A dollar a second for the whole host.
PRICED = "local_fleet: {price: 3600}\n"
# The local fleet must not find an engine that the machine happens to have.
NO_DOCKER = {"DOCKER_HOST": "unix:///dev/null"}

_names = itertools.count()


def unique_name(prefix="task"):
    return f"{prefix}-{os.getpid()}-{next(_names)}"


def task(*commands, **fields):
    return RunSpec(type=RUN_TYPE_TASK, commands=commands, **{"name": unique_name(), **fields})


def last_attempt(run):
    return run.jobs[0].attempts[-1]


def paths_under(home):
    """Unlike `rglob`, it bears with folders that vanish meanwhile."""
    return [Path(top, name) for top, folders, files in os.walk(home) for name in folders + files]


def files_under(home):
    for path in paths_under(home):
        with contextlib.suppress(FileNotFoundError):
            if path.is_file():
                yield str(path), path.read_bytes()


class System:
    def __init__(self, home, config=PRICED):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        self.configure(config)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SKERRY_")}
        self.environment = {**inherited, "SKERRY_HOME": str(self.home), **NO_DOCKER}
        self.client = None

    def __enter__(self):
        try:
            self.up()
        except BaseException:
            self.down()
            raise
        return self

    def __exit__(self, *_):
        self.down()

    def configure(self, config):
        (self.home / "config.yml").write_text(config)

    def up(self):
        furnish(self.home)
        self.skerry("up", "--detach", "--port", "0")
        credentials = read_credentials(self.home)
        self.address, self.token = credentials.address, credentials.token
        self.client = Client(self.address, self.token, "main")

    def down(self):
        if self.client:
            self.client.close()
        self.skerry("down")

    def skerry(self, *arguments, check=True, stdin=b"", env=None, cwd=None):
        """Run the CLI. Its output is bytes."""
        done = subprocess.run(
            [SKERRY, *arguments],
            input=stdin,
            capture_output=True,
            env={**self.environment, **(env or {})},
            cwd=cwd,
            timeout=PATIENCE * 2,
        )
        assert not check or done.returncode == 0, done.stderr.decode(errors="replace")
        return done

    def json(self, *arguments):
        return json.loads(self.skerry(*arguments, "--json").stdout)

    @contextlib.contextmanager
    def background(self, *arguments, stdout=subprocess.PIPE):
        """Run the CLI alongside the test."""
        with subprocess.Popen(
            [SKERRY, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            env=self.environment,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def finish(self, run, priced=True):
        """On a busy machine the ledger may lag a run's end, so this waits for the cost too."""
        run = self.client.wait_run(run.id, "finished", PATIENCE)
        if priced and not run.cost_usd:
            return until(lambda: (now := self.client.get_run(run.id)).cost_usd and now, "a cost")
        return run

    def start(self, spec):
        return self.client.wait_run(self.client.apply_run(spec).id, "running", PATIENCE)

    def run(self, spec):
        return self.finish(self.client.apply_run(spec))

    def log(self, run):
        return b"".join(chunk.data for chunk in self.client.stream_logs(run.id))

    def sql(self, query):
        """Look at what the API does not show."""

        async def fetch(folder):
            connection = await asyncpg.connect(postgres.database_url(f"/proc/self/fd/{folder}"))
            try:
                return [tuple(row) for row in await connection.fetch(query)]
            finally:
                await connection.close()

        folder = os.open(self.home / "postgres", os.O_PATH)
        try:
            return asyncio.run(fetch(folder))
        finally:
            os.close(folder)

    def call_internal(self, service, stub, method, request):
        """Call a service as another service would, which the front door does not allow."""
        token = (self.home / "keys" / "service-token").read_text().strip()
        folder = os.open(self.home / "run", os.O_PATH)
        try:
            with grpc.insecure_channel(f"unix:/proc/self/fd/{folder}/{service}.sock") as channel:
                call = getattr(stub(channel), method)
                return call(
                    request, metadata=[("authorization", f"Bearer {token}")], timeout=PATIENCE
                )
        finally:
            os.close(folder)

    def mark_offers(self, *offers, message=""):
        """Each offer's `availability` is its mark."""
        request = MarkOffersRequest(offers=offers, message=message)
        self.call_internal("offers", MatchServiceStub, "MarkOffers", request)

    def processes(self):
        """What `skerry status` shows, without a new process for each poll."""
        return {one.name: asdict(one) for one in read_status(Home(self.home)).processes}

    def pid(self, part):
        """Never the 0 of a part that is being replaced, which as a target means our own group."""
        return until(lambda: self.processes()[part]["pid"], f"{part} to run")

    def kill(self, part, pid=None):
        """`kill -9` one part, and return its process ID."""
        pid = pid or self.pid(part)
        os.kill(pid, signal.SIGKILL)
        return pid

    def until_replaced(self, part, old_pid):
        def whole_again():
            processes = self.processes()
            healthy = all(process["healthy"] for process in processes.values())
            return healthy and processes[part]["pid"] != old_pid

        until(whole_again, f"{part} to be restarted")

    @contextlib.contextmanager
    def frozen(self, part, pid=None):
        """Keep a part from answering, without the supervisor replacing it."""
        pid = pid or self.pid(part)
        os.kill(pid, signal.SIGSTOP)
        try:
            yield pid
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def logged_errors(self):
        """What the services logged as a fault of their own, as against a part being down."""
        names = ("runs", "fleets", "offers", "metering", "agent-gateway")
        logs = [(self.home / "logs" / f"{name}.log").read_text(errors="replace") for name in names]
        lines = [line for log in logs for line in log.splitlines()]
        return [line for line in lines if '"level": "error"' in line or "Traceback" in line]
