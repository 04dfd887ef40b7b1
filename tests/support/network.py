"""Network namespaces on one private switch, which this machine can reach too."""

import contextlib
import itertools
import os
import subprocess
from typing import NamedTuple

import pytest

_networks = itertools.count()


class Place(NamedTuple):
    netns: str
    address: str


class Network(contextlib.ExitStack):
    """Every device is in a namespace of ours or paired with one, and so goes when that does."""

    def __enter__(self):
        super().__enter__()
        number = (os.getpid() * 8 + next(_networks)) % 512
        # The range that is set aside for testing networks.
        self._prefix = f"198.{18 + number // 256}.{number % 256}"
        self._hosts = itertools.count(1)
        try:
            self._switch = self._namespace()
            _ip(self._switch, "link add switch type bridge", "link set switch up")
            self._plug(f"/proc/{os.getpid()}/ns/net", f"skerry{number}")
        except BaseException:
            self.close()
            raise
        return self

    def add(self, netns=None):
        """Plug in a namespace, by default a new one."""
        netns = netns or self._namespace()
        return Place(netns, self._plug(netns, "lan"))

    @contextlib.contextmanager
    def partitioned(self, place):
        """Its packets vanish in both directions, and neither side is told."""
        port = f"port{place.address.rpartition('.')[2]}"
        _ip(self._switch, f"link set {port} nomaster")
        try:
            yield
        finally:
            _ip(self._switch, f"link set {port} master switch")

    def _plug(self, netns, device):
        number = next(self._hosts)
        _ip(
            self._switch,
            f"link add port{number} type veth peer name {device} netns {netns.split('/')[2]}",
            f"link set port{number} master switch up",
        )
        self.callback(_ip, self._switch, f"link delete port{number}", check=False)
        address = f"{self._prefix}.{number}"
        _ip(netns, f"address add {address}/24 dev {device}", f"link set {device} up")
        return address

    def _namespace(self):
        command = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"]
        holder = self.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        self.callback(holder.kill)
        if holder.stdout.readline() != b"up\n":
            pytest.skip("cannot make a network namespace")
        return f"/proc/{holder.pid}/ns/net"


def _ip(netns, *commands, check=True):
    script = "".join(f"{command}\n" for command in commands).encode()
    subprocess.run(["nsenter", f"--net={netns}", "ip", "-batch", "-"], input=script, check=check)
