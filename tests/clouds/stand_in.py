"""What the clouds' stand-ins share: a server on loopback, its machines, and ways to upset it."""

import contextlib
import itertools
import socket
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import yaml

from skerry_embedded.config import read_config
from tests.clouds.guest import Guest
from tests.support.catalogs import catalog_csv
from tests.support.waiting import PATIENCE

PAGE_SIZE = 2


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    headers: object
    body: bytes


class Refusal(Exception):
    """Its arguments are a reply: the status, the body and perhaps headers."""


class Launch(NamedTuple):
    time: float
    instance_type: str
    place: str


@dataclass
class Machine:
    own_id: str
    tags: dict
    place: str
    user_data: str
    # As it was ordered, in the provider's own terms.
    request: dict
    public: str = ""
    private: str = ""
    state: str = "pending"
    # How many more reads miss it.
    hidden_for: int = 1
    # While this is set, a delete is accepted and does nothing.
    is_undying: bool = False
    guest: Guest | None = None

    @property
    def id(self):
        return self.tags.get("skerry-id", self.own_id)


class Web(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, answer):
        """`answer` turns a Request into a reply, or into None to close the connection."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.url = answer, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body)
        if (reply := self.server.answer(request)) is None:
            return
        status, data, *headers = reply
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **dict(*headers)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def log_message(self, *_):
        pass


class StandIn:
    """A subclass has a catalog's `rows`, two of their offers, `credentials` and `answer`.

    Its `first_places` are where its `offer` is tried first and second.
    """

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "catalog.csv").write_bytes(catalog_csv(self.rows))
        self.machines, self.made, self.launches, self.requests = {}, [], [], []
        # Pairs of an instance type and a zone or region.
        self.sold_out = set()
        self.has_quota = True
        # Kinds of failure, each for one of the next requests.
        self.failures = []
        # Whether a new machine is a real sshd, set up by its user data.
        self.boots = False
        self.lock = threading.RLock()
        self._is_down, self._next_launch, self._closing = False, None, threading.Event()
        self._numbers, self._bugs = itertools.count(1), []
        # Every machine has this port, each on a loopback address of its own.
        self._port = socket.socket()
        self._port.bind(("127.0.0.1", 0))
        self.ssh_port = self._port.getsockname()[1]
        self.web = Web(self._serve)

    def close(self):
        self._closing.set()
        self.web.close()
        for machine in list(self.machines.values()):
            self.remove(machine)
        self._port.close()
        assert self._bugs == []

    def entry(self, **keys):
        """An item of config.yml's `backends`. A key that is None is left out."""
        entry = {
            "type": self.type,
            "catalog": str(self.folder / "catalog.csv"),
            "endpoint": self.web.url,
            "ssh_port": self.ssh_port,
            "listing_lag": "5s",
            **self.credentials,
            **keys,
        }
        return {key: value for key, value in entry.items() if value is not None}

    @property
    def settings(self):
        (self.folder / "config.yml").write_text(yaml.safe_dump({"backends": [self.entry()]}))
        return read_config(self.folder / "config.yml").backends[0]

    def billed(self):
        with self.lock:
            return sorted(machine.id for machine in self.machines.values())

    def machine(self, id_):
        with self.lock:
            (machine,) = [one for one in self.machines.values() if one.id == id_]
        return machine

    def sell_out(self, offer):
        self.sold_out.add((offer.instance_type, offer.zone or offer.region))

    def take_back(self, id_):
        with self.lock:
            self.remove(self.machine(id_))

    def lose_next_reply(self):
        self._next_launch = "lost"

    def hold_next_reply(self):
        self._next_launch = "held"

    @contextlib.contextmanager
    def outage(self):
        self._is_down = True
        yield
        self._is_down = False

    def note_launch(self, instance_type, *places):
        """Returns the kind of failure that it meets, if any."""
        self.launches.append(Launch(time.time(), instance_type, places[0]))
        if any((instance_type, place) in self.sold_out for place in places):
            return "capacity"
        return None if self.has_quota else "quota"

    def add(self, machine, is_public=True, gpus=0):
        number = next(self._numbers)
        machine.private = f"127.77.{number // 250}.{number % 250 + 1}"
        machine.public = machine.private.replace(".77.", ".88.") if is_public else ""
        self.machines[machine.own_id] = machine
        self.made.append(machine)
        if self.boots:
            listen = machine.public or machine.private, self.ssh_port
            machine.guest = Guest(machine.user_data, listen, gpus, Web)

    def remove(self, machine):
        if self.machines.pop(machine.own_id, None) and machine.guest:
            machine.guest.close()

    def read(self, machine):
        """What a read shows: at first nothing, then that it is pending, and then its state."""
        if machine.hidden_for:
            machine.hidden_for -= 1
            return None
        state = machine.state
        if state == "pending":
            machine.state = "running"
        elif state == "leaving" and not machine.is_undying:
            self.remove(machine)
        return state

    def _serve(self, request):
        with self.lock:
            self.requests.append(request)
            count, mishap = len(self.made), None
            try:
                reply = self.answer(request)
            except Refusal as refusal:
                reply = refusal.args
            except Exception as bug:
                self._bugs.append(bug)
                raise
            if len(self.made) > count:
                mishap, self._next_launch = self._next_launch, None
        if mishap == "held":
            self.made[-1].hidden_for = 0  # By the time that its caller gives up, reads show it.
            self._closing.wait(PATIENCE)
        return None if mishap else reply

    def fail_as_told(self):
        if self._is_down or self.failures:
            raise self.failure("outage" if self._is_down else self.failures.pop(0))
