"""The soak's hosts, with the disk, the clock and the processes that its faults go for."""

import contextlib
import errno
import shlex
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from skerry_agent import processes
from skerry_agent.folder import Folder
from tests.support.gpus import StandInGpus
from tests.support.sshd import Sshd

GPUS = 2
_PYTHON = """\
#!/bin/bash
# Under this name the agent starts its other processes through here too. Jobs keep the true clock.
LD_PRELOAD={library} CLOCK_ERROR={error} exec -a "$0" {python} "$@"
"""


class Agent:
    def __init__(self, folder):
        self.folder = Path(folder)

    def shims(self):
        return processes.in_role(Folder(self.folder), "shim")

    def forkers(self):
        return self._forked(b"skerry-forker\n")

    def runners(self):
        return self._forked(b"skerry-runner\n")

    def journals(self):
        return [path.name for path in self.folder.glob("attempts/*")]

    def _forked(self, name):
        found = processes.in_role(Folder(self.folder), "runner")
        return [one for one in found if processes.read_proc(one.pid, "comm") == name]


class SshHost(contextlib.ExitStack):
    """An sshd in a network namespace, with GPUs, a small disk and a clock of its own."""

    def __init__(self, folder, network):
        super().__init__()
        self._folder, self._network = folder, network
        self._disk = folder / "disk"
        self.agent = Agent(self._disk / "agent")

    def __enter__(self):
        with contextlib.ExitStack() as made:
            self._disk.mkdir(parents=True)
            if subprocess.run(["mount", "-t", "tmpfs", "-osize=8m", "soak", self._disk]).returncode:
                pytest.skip("cannot mount a tmpfs")
            made.callback(subprocess.run, ["umount", "--lazy", self._disk], check=True)
            self._place = self._network.add()
            env = {"PATH": self._make_gpus(), "SKERRY_AGENT_DIR": str(self.agent.folder)}
            self.sshd = made.enter_context(Sshd(place=self._place, env=env))
            made.callback(self._keep_log)
            self._make_clock()
            self.push(made.pop_all())
        return self

    def partitioned(self):
        return self._network.partitioned(self._place)

    @contextlib.contextmanager
    def full_disk(self):
        ballast = self._disk / "ballast"
        with ballast.open("wb", buffering=0) as file, pytest.raises(OSError) as refusal:
            while True:
                file.write(bytes(1 << 20))
        assert refusal.value.errno == errno.ENOSPC
        try:
            yield
        finally:
            ballast.unlink()

    def set_clock(self, seconds_ahead):
        with (self._folder / "clock").open("r+b") as file:
            file.write(struct.pack("q", seconds_ahead))

    def _make_gpus(self):
        gpus = StandInGpus(self._folder / "gpus", GPUS)
        for card in gpus.cards:
            card["uuid"] = f"{card['uuid'][:-3]}{self._place.address.rpartition('.')[2]:0>3}"
        gpus.save()
        return gpus.path

    def _make_clock(self):
        library, error = self._folder / "wrong_clock.so", self._folder / "clock"
        source = Path(__file__).with_name("wrong_clock.c")
        try:
            subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
        except FileNotFoundError:
            pytest.skip("there is no C compiler: install gcc and libc6-dev")
        error.write_bytes(bytes(8))
        paths = {"library": library, "error": error, "python": Path(sys.executable).resolve()}
        self.python = self.sshd.bin / "python3"
        self.python.unlink()
        self.python.write_text(_PYTHON.format(**{k: shlex.quote(str(v)) for k, v in paths.items()}))
        self.python.chmod(0o755)

    def _keep_log(self):
        with contextlib.suppress(FileNotFoundError):
            (self._folder / "shim.log").write_bytes((self.agent.folder / "shim.log").read_bytes())
