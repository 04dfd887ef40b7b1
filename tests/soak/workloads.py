"""What users do while the faults come, and what they were told."""

import contextlib
import random
import shlex
import sys
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import httpx
import yaml

from skerry.errors import UnavailableError
from tests.soak.evidence import Order, Request
from tests.soak.world import RENTED
from tests.support.serving import APP, PROBE, http_client
from tests.support.system import unique_name

_JOB = f"exec bash {shlex.quote(str(Path(__file__).with_name('job.sh')))}"
_RETRY = {"on_events": ["interruption"], "backoff": "1s"}
_ENDLESS = 10**6


class Users(contextlib.ExitStack):
    """One round's. A call that finds Skerry away is repeated until it is answered."""

    def __init__(self, world):
        super().__init__()
        self.orders, self.requests, self._calls = [], [], []
        self.service, self.version = unique_name("service"), 0
        self._world, self._client = world, world.client
        self._talkers, self._callers, self._rollout = [], [], None
        self._is_over, self._is_quiet = threading.Event(), threading.Event()
        self._crowd = ThreadPoolExecutor(128)
        # One at a time, so that it is known which revision is the last.
        self._operator = ThreadPoolExecutor(1)
        self.callback(self._crowd.shutdown, wait=False, cancel_futures=True)
        self.callback(self._operator.shutdown, wait=False, cancel_futures=True)
        self.callback(self._is_over.set)
        self.callback(self._is_quiet.set)

    def begin(self, workload, seed):
        pool = self._operator if workload == "rollout" else self._crowd
        self._calls.append(pool.submit(WORKLOADS[workload].do, self, random.Random(seed)))
        if workload == "rollout":
            self._rollout = self._calls[-1]

    def waiting(self):
        """The calls that have yet to end. Raises the refusal of any, which no fault excuses."""
        waiting = [call for call in self._calls if not call.done()]
        for call in self._calls:
            if call not in waiting:
                call.result()
        return waiting

    def is_rolling_out(self):
        return self._rollout in self.waiting()

    def begin_talkers(self):
        """So that every fault of a host finds a job there that is writing output."""
        for instance, host in self._world.instances.items():
            self._talkers.append(order := Order(unique_name(), exit_code=None, retries=True))
            fleet = "local" if host == "local" else self._world.cluster.name
            self._apply(order, fleet, f"{_ENDLESS} 0", instances=[instance], retry=_RETRY)

    def stop_what_is_endless(self):
        for name in (self.service, *(order.name for order in self._talkers)):
            self._insist(self._client.stop_run, name)

    def begin_load(self):
        self._callers = [self._crowd.submit(self._call, method) for method in ("GET", "POST")]

    def end_load(self):
        self._is_quiet.set()
        for caller in self._callers:
            caller.result()

    def task(self, chance):
        self._run(chance, self._world.cluster.name, resources={"gpu": chance.choice((1, 1, 1, 2))})

    def local_task(self, chance):
        self._run(chance, "local")

    def gang(self, chance):
        nodes, gpus = chance.choice(((2, 1), (2, 1), (3, 0)))
        resources = {"resources": {"gpu": gpus}} if gpus else {}
        self._run(chance, self._world.cluster.name, nodes=nodes, **resources)

    def rented_task(self, chance):
        self._run(chance, RENTED, resources={"gpu": 1})

    def stopped_task(self, chance):
        fleet = chance.choice((self._world.cluster.name,) * 3 + (RENTED,))
        order = Order(unique_name(), exit_code=None)
        self._apply(order, fleet, f"{_ENDLESS} 0", resources={"gpu": 1})
        self._is_over.wait(chance.choice((0, 0.05, 0.3, 1, 3)))
        self._insist(self._client.stop_run, order.name, abort=chance.random() < 0.5)

    def rollout(self, chance):
        self.version += 1
        order = Order(self.service, exit_code=None)
        self._apply(
            order,
            self._world.cluster.name,
            f"1 0 {shlex.join([sys.executable, '-IS', str(APP)])}",
            env={"CONTROL": str(self._world.records), "VERSION": f"v{self.version}"},
            type="service",
            port="auto",
            replicas=chance.choice((2, 2, 3)),
            probes=[PROBE],
        )

    def ask(self, http, method="GET"):
        """The version that answers."""
        url = f"{self._world.services_url()}/services/main/{self.service}/"
        return http.request(method, url).raise_for_status().json()["version"]

    def _run(self, chance, fleet, **keys):
        order = Order(unique_name(), chance.choice((0, 0, 0, 3)), retries=chance.random() < 0.5)
        keys |= {"retry": _RETRY} if order.retries else {}
        self._apply(order, fleet, f"{chance.choice((0, 1, 4, 8, 16))} {order.exit_code}", **keys)
        if chance.random() < 0.25:
            order.followed = self._insist(
                lambda: list(self._client.stream_logs(order.name, follow=True, attempt=1))
            )

    def _apply(self, order, fleet, arguments, env=(), **keys):
        document = {
            "type": "task",
            "name": order.name,
            "fleets": [fleet],
            "commands": [f"{_JOB} {arguments}"],
            "env": {"RECORDS": str(self._world.records), **dict(env)},
            **keys,
        }
        text = yaml.safe_dump(document)
        order.id = self._insist(self._client.apply_run, text, str(uuid.uuid4())).id
        self.orders.append(order)

    def _insist(self, call, *arguments, **options):
        while True:
            try:
                return call(*arguments, **options)
            except UnavailableError:
                if self._is_over.wait(0.2):
                    raise

    def _call(self, method):
        """A caller of the service, who never retries."""
        with http_client(self._client.token) as http:
            while not self._is_quiet.wait(0.1):
                try:
                    self.ask(http, method)
                    failure = ""
                except httpx.HTTPStatusError as error:
                    failure = f"{method}: {error.response.status_code} {error.response.text}"
                except httpx.HTTPError as error:
                    failure = f"{method}: {error!r}"
                self.requests.append(Request(time.time(), failure))


class Workload(NamedTuple):
    do: Callable
    weight: int


WORKLOADS = {
    "task": Workload(Users.task, 9),
    "local task": Workload(Users.local_task, 3),
    "gang": Workload(Users.gang, 2),
    "rented task": Workload(Users.rented_task, 2),
    "stopped task": Workload(Users.stopped_task, 3),
    "rollout": Workload(Users.rollout, 2),
}
