"""A fleet of hollow hosts on a real server, and what each side of it uses."""

import contextlib
import json
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import yaml

from tests.bench import hollow_hosts
from tests.support.sshd import make_key

PATIENCE_SECONDS = 600


def wait_for(condition, what):
    """As `until`, but patient, and looking seldom enough to take little from what is measured."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.25)
    return value


def _own_seconds(process):
    """Each `ssh` takes too little for the clock's ticks to show. It has one thread."""
    if process.name() == "ssh":
        return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9
    return sum(process.cpu_times()[:2])


class HollowFleet:
    def __init__(self, system, count):
        self.system, self.count = system, count

    def __enter__(self):
        key = make_key(self.system.home / "hollow-key")
        command = [sys.executable, "-W", "ignore", hollow_hosts.__file__, f"{key}.pub"]
        command.append(str(self.count))
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        ports = json.loads(self.process.stdout.readline())
        hosts = [{"hostname": "127.0.0.1", "port": port, "user": "hollow"} for port in ports]
        fleet = {"type": "fleet", "name": "hollow", "blocks": "shared", "runtime": "process"}
        fleet |= {"price": 20, "ssh_config": {"identity_file": str(key), "hosts": hosts}}
        self._text = yaml.safe_dump(fleet).encode()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def enrol(self):
        self.system.skerry("apply", "-f", "-", "-y", "-d", stdin=self._text)
        self.until_all_take_work()

    def until_all_take_work(self):
        wait_for(lambda: self.report()["connected"] == self.count, "all hosts to connect")
        reachable = "SELECT count(*) FROM fleets.instances WHERE reachable AND phase = 'ready'"
        wait_for(lambda: self.system.sql(reachable)[0][0] >= self.count, "fleets to hear of them")

    def report(self, line=""):
        self.process.stdin.write(f"{line}\n")
        return json.loads(self.process.stdout.readline())

    def start_times(self):
        """By run name, since the last call."""
        return self.report("times")["start_times"]

    def apply_all(self, specs, callers=32):
        with ThreadPoolExecutor(callers) as pool:
            return list(pool.map(self.system.client.apply_run, specs))

    def usage(self, seconds):
        """By part: the percentage of a core over that time, and then megabytes of PSS."""
        before = self.cpu_seconds()
        time.sleep(seconds)
        cpu = Counter({k: (v - before[k]) / seconds * 100 for k, v in self.cpu_seconds().items()})
        return cpu, self._sum(lambda process: process.memory_full_info().pss / 1e6)

    def cpu_seconds(self):
        """By part. An `ssh` is the gateway's child while it logs in."""
        used = self._sum(_own_seconds)
        for part, seconds in self._sum(lambda process: sum(process.cpu_times()[2:4])).items():
            used["ssh" if part == "agent-gateway" else part] += seconds
        return used

    def _sum(self, read):
        totals = Counter()
        for part, process in self._processes():
            with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError):
                totals[part] += read(process)
        return totals

    def _processes(self):
        yield "hollow hosts", psutil.Process(self.process.pid)
        state = json.loads((self.system.home / "run/state.json").read_text())
        yield "supervisor", psutil.Process(state["supervisor"]["pid"])
        for part, record in state["parts"].items():
            root = psutil.Process(record["process"]["pid"])
            yield from ((part, one) for one in (root, *root.children(recursive=True)))
        for process in psutil.process_iter(["name", "cwd"]):
            if process.info["name"] == "ssh" and str(self.system.home) in str(process.info["cwd"]):
                yield "ssh", process
