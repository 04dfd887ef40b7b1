"""Drives the real zipapp: its commands, and its protocol over the socket."""

import contextlib
import functools
import hashlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from skerry_agent import bundle, protocol

PATIENCE = 90.0
# Far from the host's clock, so that a time taken from that clock would stand out.
NOW_US = 1_000_000_000_000_000

build_bundle = functools.cache(bundle.build)


def until(condition: Callable):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return result


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill(*processes: psutil.Process) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not any(map(is_alive, processes)))


def new_id() -> str:
    return str(uuid.uuid4())


def start_of(script: str, **fields) -> protocol.Start:
    return {
        "attempt_id": new_id(),
        "script": script,
        "env": {},
        "working_dir": "",
        "max_duration_ms": None,
        "stop_duration_ms": 60_000,
        "log_limit_bytes": 256 << 20,
        **fields,
    }


def input_of(path: str = ".", **fields) -> protocol.Input:
    blank = dict.fromkeys(("upload", "url", "branch", "hash"), "")
    return {"path": path, "if_exists": "replace", **blank, **fields}


def container_of(image: str, **fields) -> protocol.Container:
    return {
        "image": image,
        **dict.fromkeys(("registry_username", "registry_password", "user"), ""),
        **dict.fromkeys(("shm_bytes", "cpu_milli", "memory_bytes"), 0),
        "entrypoint": [],
        "args": [],
        "volumes": [],
        "privileged": False,
        "host_network": True,
        **fields,
    }


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Connection(http.client.HTTPConnection):
    def __init__(self, folder: Path) -> None:
        super().__init__("shim")
        self._folder = folder

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(PATIENCE)
        folder = os.open(self._folder, os.O_PATH)
        try:
            self.sock.connect(f"/proc/self/fd/{folder}/{protocol.SOCKET_NAME}")
        finally:
            os.close(folder)

    def call(self, method: str, path: str, body: object = None) -> tuple[int, bytes]:
        is_raw = body is None or isinstance(body, bytes)
        self.request(method, path, body if is_raw else json.dumps(body).encode())
        response = self.getresponse()
        return response.status, response.read()


class EventStream:
    def __init__(self, connection: Connection) -> None:
        connection.request("GET", protocol.EVENTS_PATH)
        self._response = connection.getresponse()
        self.states: dict[str, protocol.State] = {}
        self.history: list[protocol.State] = []
        self.first_line = self.next_line()

    def next_line(self) -> list[protocol.State]:
        states = json.loads(self._response.readline())["attempts"]
        self.history += states
        self.states.update((state["attempt_id"], state) for state in states)
        return states

    def wait(self, attempt_id: str, holds: Callable) -> protocol.State:
        while attempt_id not in self.states or not holds(self.states[attempt_id]):
            self.next_line()
        return self.states[attempt_id]

    def exited(self, attempt_id: str) -> protocol.State:
        return self.wait(attempt_id, lambda state: state["phase"] == "exited")

    def running(self, attempt_id: str) -> protocol.State:
        return self.wait(attempt_id, lambda state: state["phase"] != "starting")

    def close(self) -> None:
        self._response.close()


class Agent:
    def __init__(self, folder: Path, python: str = sys.executable, **popen_options) -> None:
        self.folder = folder
        self.bundle = folder.parent / protocol.BUNDLE_NAME
        self.bundle.write_bytes(build_bundle())
        self._python = python
        self._popen_options = popen_options

    def command_line(self, name: str) -> list[str]:
        return [self._python, "-I", str(self.bundle), name, str(self.folder)]

    def command(self, name: str) -> subprocess.CompletedProcess:
        return subprocess.run(
            self.command_line(name),
            capture_output=True,
            text=True,
            timeout=60,
            **self._popen_options,
        )

    def up(self) -> None:
        result = self.command("start")
        assert (result.returncode, result.stderr) == (0, ""), result

    def down(self) -> None:
        result = self.command("stop")
        assert (result.returncode, result.stderr) == (0, ""), result

    def connect(self) -> contextlib.closing[Connection]:
        return contextlib.closing(Connection(self.folder))

    def call(self, method: str, path: str, body: object = None) -> bytes:
        with self.connect() as connection:
            status, reply = connection.call(method, path, body)
        assert status == 200, reply
        return reply

    def host(self) -> protocol.Host:
        return json.loads(self.call("GET", protocol.HOST_PATH))

    def send(self, starts=(), stops=(), now_us: int = NOW_US) -> dict[str, str]:
        reply = self.order(starts, stops, now_us)
        assert reply["lacking_uploads"] == []
        return reply["errors"]

    def order(self, starts=(), stops=(), now_us: int = NOW_US) -> protocol.CommandsReply:
        body = {"now_us": now_us, "starts": list(starts), "stops": list(stops)}
        return json.loads(self.call("POST", protocol.COMMANDS_PATH, body))

    def send_piece(self, digest: str, size: int, offset: int, data: bytes) -> tuple[int, dict]:
        path = f"{protocol.UPLOADS_PATH}?digest={digest}&size={size}&offset={offset}"
        with self.connect() as connection:
            status, reply = connection.call("POST", path, data)
        return status, json.loads(reply)

    def upload(self, content: bytes) -> str:
        digest, stored = digest_of(content), 0
        while stored < len(content):
            piece = content[stored : stored + protocol.MAX_UPLOAD_PIECE_BYTES]
            stored = self.send_piece(digest, len(content), stored, piece)[1]["stored"]
        return digest

    def start(self, script: str, **fields) -> str:
        start = start_of(script, **fields)
        assert self.send([start]) == {}
        return start["attempt_id"]

    def start_ready(self, script: str, **fields) -> str:
        """Start a script that prints "ready", and wait until it has."""
        attempt_id = self.start(script, **fields)
        self.await_output(attempt_id, b"ready")
        return attempt_id

    def stop(self, attempt_id: str, abort: bool = False) -> None:
        assert self.send(stops=[{"attempt_id": attempt_id, "abort": abort}]) == {}

    def forget(self, *attempt_ids: str) -> None:
        reply = self.call("POST", protocol.FORGET_PATH, {"attempt_ids": attempt_ids})
        assert json.loads(reply) == {}

    @contextlib.contextmanager
    def events(self) -> Iterator[EventStream]:
        with self.connect() as connection, contextlib.closing(EventStream(connection)) as stream:
            yield stream

    def states(self) -> dict[str, protocol.State]:
        with self.events() as events:
            return events.states

    def exited(self, attempt_id: str) -> protocol.State:
        with self.events() as events:
            return events.exited(attempt_id)

    def read(self, offsets: dict[str, int], max_bytes: int = 1 << 22) -> dict[str, tuple]:
        """Each attempt's piece, as its offset and its bytes."""
        reads = [{"attempt_id": key, "offset": offset} for key, offset in offsets.items()]
        reply = self.call("POST", protocol.LOGS_PATH, {"max_bytes": max_bytes, "reads": reads})
        index, _, data = reply.partition(b"\n")
        pieces, position = {}, 0
        for piece in json.loads(index):
            end = position + piece["length"]
            pieces[piece["attempt_id"]] = (piece["offset"], data[position:end])
            position = end
        assert position == len(data)
        return pieces

    def output(self, attempt_id: str) -> bytes:
        """The beginning of the output. Acknowledges nothing."""
        offset, data = self.read({attempt_id: 0}).get(attempt_id, (0, b""))
        assert offset == 0
        return data

    def await_output(self, attempt_id: str, text: bytes) -> None:
        until(lambda: text in self.output(attempt_id))

    def run(self, script: str, **fields) -> tuple[protocol.State, bytes]:
        attempt_id = self.start(script, **fields)
        return self.exited(attempt_id), self.output(attempt_id)

    def printed_processes(self, attempt_id: str) -> list[psutil.Process]:
        """The processes whose pids the job printed."""
        return [psutil.Process(int(w)) for w in self.output(attempt_id).split() if w.isdigit()]

    def shim(self) -> psutil.Process:
        return psutil.Process(int((self.folder / protocol.PID_NAME).read_text()))

    def processes(self, name: str | None = None) -> list[psutil.Process]:
        """The live processes of this agent alone, or those of them with that name."""
        prefix = str(self.folder / "live" / protocol.BUNDLE_NAME)
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                if prefix in process.cmdline() and name in (None, process.name()):
                    found.append(process)
        return found

    def forker(self) -> psutil.Process:
        """That of a killed shim takes a moment to end."""
        return until(lambda: len(found := self.processes("skerry-forker")) == 1 and found[0])

    def attempt_folder(self, attempt_id: str) -> Path:
        return self.folder / "attempts" / attempt_id
