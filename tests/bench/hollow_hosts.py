"""Many hosts in one process. They speak real SSH and the shim's protocol, and run nothing.

Each has a port. A job whose script has `sleep` in it runs until it is stopped, and any other
ends as it starts. Each line on standard input gets a line of JSON on how the hosts stand.
"""

import asyncio
import json
import re
import resource
import sys
import time
import uuid
from collections import Counter
from functools import partial

import asyncssh
import uvloop

from skerry_agent import installer, protocol

GPUS = 10
FIRST_PORT = 20_000


def now_us():
    return time.time_ns() // 1000


class Host:
    def __init__(self, name, ledger):
        self.ledger = ledger
        self.attempts, self.gpus_of, self.streams = {}, {}, set()
        self.ports = iter(range(FIRST_PORT, 65_536))
        gpu = {"vendor": "nvidia", "name": "NVIDIA H100 80GB HBM3", "memory_gb": 80}
        gpu |= {"compute_capability": "9.0", "problem": ""}
        self.facts = {
            "protocol": protocol.VERSION,
            "host_id": str(uuid.uuid4()),
            "hostname": name,
            "arch": "x86",
            "cpus": 128,
            "memory_bytes": 1 << 40,
            "disk_bytes": 1 << 42,
            "gpus": [{"id": f"GPU-{uuid.uuid4()}", **gpu} for _ in range(GPUS)],
        }

    def answer(self, path, request):
        if path == protocol.HOST_PATH:
            return self.facts
        if path == protocol.COMMANDS_PATH:
            stopped = [self._stop(order["attempt_id"]) for order in request["stops"]]
            self.tell([*stopped, *map(self._start, request["starts"])])
            return {"errors": {}, "lacking_uploads": []}
        if path == protocol.SAMPLES_PATH:
            return [self._sample(attempt_id) for attempt_id in self.gpus_of]
        if path == protocol.FORGET_PATH:
            for attempt_id in request["attempt_ids"]:
                self.attempts.pop(attempt_id, None)
        return []

    def tell(self, states, streams=None):
        line = json.dumps({"attempts": list(filter(None, states))}).encode() + b"\n"
        for stream in streams or self.streams:
            stream.write(b"%x\r\n%s\r\n" % (len(line), line))

    def _start(self, order):
        if order["attempt_id"] in self.ledger.known:
            return None
        held = {gpu for gpus in self.gpus_of.values() for gpu in gpus}
        self.ledger.counts["gpus_held_twice"] += len(held.intersection(order["gpus"]))
        self.ledger.counts["starts"] += 1
        self.ledger.start_times[order["labels"]["run_name"]] = time.time()
        state = self._record(order["attempt_id"])
        state |= {"phase": "running", "started_us": now_us(), "labels": order["labels"]}
        if order["serving"]:
            passing = {"failures": 0, "error": ""}
            streaks = [{"passes": c["most_passes"], **passing} for c in order["serving"]["checks"]]
            state["health"] = {"port": next(self.ports), "version": 1, "streaks": streaks}
        self.gpus_of[order["attempt_id"]] = order["gpus"]
        return state if "sleep" in order["script"] else self._end(state, "exited", 0)

    def _stop(self, attempt_id):
        if attempt_id in self.gpus_of:
            self.ledger.counts["stops"] += 1
            return self._end(self.attempts[attempt_id], "stopped", 143)
        if attempt_id not in self.ledger.known:
            return self._end(self._record(attempt_id), "stopped", None)
        return None

    def _record(self, attempt_id):
        self.ledger.known.add(attempt_id)
        state = {"attempt_id": attempt_id, "received_us": now_us(), "started_us": None}
        return self.attempts.setdefault(attempt_id, state | {"log_size": 0, "log_acked": 0})

    def _end(self, state, cause, code):
        self.gpus_of.pop(state["attempt_id"], None)
        state |= {"phase": "exited", "ended_us": now_us(), "end_estimated": False, "health": None}
        state |= {"cause": cause, "exit_code": code, "message": ""}
        return state

    def _sample(self, attempt_id):
        use = {"utilization_percent": 97.0, "memory_bytes": 70 << 30}
        use |= {"temperature_celsius": 61.0, "power_watts": 640.0}
        self.ledger.counts["samples"] += 1
        return {
            "attempt_id": attempt_id,
            "labels": self.attempts[attempt_id]["labels"],
            "cpus": 7.5,
            "memory_bytes": 40 << 30,
            "gpus": [{"id": gpu, **use} for gpu in self.gpus_of[attempt_id]],
            "scrape": None,
            "scrape_error": "",
        }


class Ledger:
    """The hosts' own record, to check the control plane's against."""

    def __init__(self):
        self.hosts, self.known, self.start_times, self.counts = [], set(), {}, Counter()

    def report(self, wants_times):
        hosts = self.hosts
        report = {name: self.counts[name] for name in ("starts", "stops", "samples")} | {
            "gpus_held_twice": self.counts["gpus_held_twice"],
            "connected": sum(bool(host.streams) for host in hosts),
            "running": sum(len(host.gpus_of) for host in hosts),
        }
        if wants_times:
            report["start_times"], self.start_times = self.start_times, {}
        return report


class ShimSocket(asyncssh.SSHUNIXSession):
    def __init__(self, host):
        self._host, self._unread = host, b""

    def connection_made(self, chan):
        self._channel = chan

    def connection_lost(self, exc):
        self._host.streams.discard(self._channel)

    def eof_received(self):
        self._host.streams.discard(self._channel)
        return False

    def data_received(self, data, datatype):
        self._unread += data
        head, has_head, body = self._unread.partition(b"\r\n\r\n")
        if not has_head or len(body) < int(re.search(rb"(?i)content-length: (\d+)", head)[1]):
            return
        self._unread, path = b"", head.split()[1].decode()
        if path == protocol.EVENTS_PATH:
            self._channel.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            self._host.streams.add(self._channel)
            self._host.tell(self._host.attempts.values(), [self._channel])
        else:
            reply = json.dumps(self._host.answer(path, body and json.loads(body))).encode() + b"\n"
            self._channel.write(_http_reply(reply))


class Replica(asyncssh.SSHTCPSession):
    def connection_made(self, chan):
        self._channel = chan

    def data_received(self, data, datatype):
        self._channel.write(_http_reply(b"hollow"))


def _http_reply(body):
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


class Sshd(asyncssh.SSHServer):
    def __init__(self, host):
        self._host = host

    def unix_connection_requested(self, dest_path):
        return dest_path.endswith(protocol.SOCKET_NAME) and ShimSocket(self._host)

    def connection_requested(self, *_):
        return Replica()


async def install(process):
    """The installer's side of an enrolment, for a host whose agent is current."""

    def say(message):
        process.stdout.write(f"{installer.MARK}{json.dumps(message)}\n".encode())

    say([3, 11])
    await process.stdin.readexactly(int(re.search(r"read\((\d+)\)", process.command)[1]))
    order = json.loads(await process.stdin.readline())
    say({"absent": True} if order["action"] == "remove" else {"pid": 1, "folder": "/hollow"})
    process.exit(0)


async def main(authorized_keys, count):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    ledger = Ledger()
    ledger.hosts = [Host(f"hollow-{number}", ledger) for number in range(count)]
    options = asyncssh.SSHServerConnectionOptions(
        server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
        authorized_client_keys=authorized_keys,
        process_factory=install,
        encoding=None,
    )
    servers = [
        await asyncssh.listen("127.0.0.1", 0, options=options, server_factory=partial(Sshd, host))
        for host in ledger.hosts
    ]
    print(json.dumps([server.get_port() for server in servers]), flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(ledger.report(wants_times="times" in line)), flush=True)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], int(sys.argv[2])))
