"""Where a job lives: which processes, network and files are its own, and how to go there."""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
import sys
import time
from typing import NamedTuple

from skerry_agent import processes
from skerry_agent.sessions.channel import Refused

_CLONE_NEWNET = 0x40000000
_PR_SET_DUMPABLE = 4
_PR_SET_KEEPCAPS = 8
_CAPABILITY_VERSION_3 = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


class Rights(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    capabilities: int


NO_RIGHTS = Rights(65534, 65534, [], 0)


def status_of(pid: int) -> dict[str, list[str]]:
    lines = processes.read_proc(pid, "status").decode(errors="replace").splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def rights_of(pid: int) -> Rights:
    status = status_of(pid)
    if "Uid" not in status:
        raise Refused(
            "The agent cannot see the container's processes. Run the engine on the host itself, "
            "and mount /proc without `hidepid`."
        )
    groups = [int(group) for group in status["Groups"]]
    return Rights(
        int(status["Uid"][1]), int(status["Gid"][1]), groups, int(status["CapEff"][0], 16)
    )


class Place:
    """A job of plain processes. This process is already there."""

    def __init__(self, pid: int, working_dir: str) -> None:
        self._pid = pid
        self._working_dir = working_dir

    def pids(self) -> set[int]:
        return {process.pid for process in processes.descendants([self._pid], processes.scan())}

    def enter_network(self) -> None:
        pass

    def enter_files(self) -> None:
        try:
            os.chdir(self._working_dir)
        except OSError:
            # Absolute paths still work, and with them the folder can be put back.
            os.chdir("/")


class ContainerPlace(Place):
    """The container whose first process is `pid`. Only root can go there."""

    def __init__(self, pid: int, working_dir: str, rights: Rights) -> None:
        super().__init__(pid, working_dir)
        self._rights = rights
        # Through this descriptor, a reused pid is never taken for the container.
        self._process = os.open(f"/proc/{pid}", os.O_PATH)
        if not self._has_own("mnt") or not self._has_own("pid"):
            raise Refused("The job's container has ended. Look at the run's status.")

    def pids(self) -> set[int]:
        namespace = os.readlink("ns/pid", dir_fd=self._process)
        found = set()
        for name in filter(str.isdecimal, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{name}/ns/pid") == namespace:
                    found.add(int(name))
        return found

    def enter_network(self) -> None:
        if self._has_own("net"):
            namespace = os.open("ns/net", os.O_RDONLY, dir_fd=self._process)
            _check(_libc.setns(namespace, _CLONE_NEWNET))
            os.close(namespace)

    def enter_files(self) -> None:
        """For good. From here on the kernel resolves every path and link inside the container."""
        # In a user namespace of the container's own, its capabilities mean less than they do here.
        capabilities = 0 if self._has_own("user") else self._rights.capabilities
        capabilities &= rights_of(os.getpid()).capabilities
        root = os.open("root", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self._process)
        # Whatever this process loaded later would be a file that the job wrote.
        time.tzset()
        sys.meta_path.clear()
        os.fchdir(root)
        os.chroot(".")
        os.close(root)
        os.umask(0o022)
        _become(self._rights._replace(capabilities=capabilities))
        super().enter_files()

    def _has_own(self, namespace: str) -> bool:
        ours = os.readlink(f"/proc/self/ns/{namespace}")
        return os.readlink(f"ns/{namespace}", dir_fd=self._process) != ours


def _become(rights: Rights) -> None:
    _check(_libc.prctl(_PR_SET_KEEPCAPS, ctypes.c_ulong(1)))
    os.setgroups(rights.groups)
    os.setresgid(rights.gid, rights.gid, rights.gid)
    os.setresuid(rights.uid, rights.uid, rights.uid)
    high, low = divmod(rights.capabilities, 1 << 32)
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    # Effective, permitted and inheritable, in two halves.
    _check(_libc.capset(header, struct.pack("6I", low, low, 0, high, high, 0)))
    _check(_libc.prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0)))


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
