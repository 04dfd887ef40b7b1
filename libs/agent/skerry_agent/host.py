"""What this host is, and how much of it the agent may use."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from skerry_agent import clock, docker, protocol, toolchains
from skerry_agent.folder import Folder, replace_file
from skerry_agent.gpus import GpuFinder

STANDARD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_BRIDGES = ("docker", "br-", "veth", "virbr", "cni", "podman")
_SIOCGIFADDR = 0x8915


def known_identity(folder: Folder) -> str:
    with contextlib.suppress(FileNotFoundError, UnicodeError):
        return folder.host_id.read_text().strip()
    return ""


def identity(folder: Folder) -> str:
    if known := known_identity(folder):
        return known
    new = os.urandom(16).hex()
    replace_file(folder.host_id, f"{new}\n".encode())
    return new


def describe(folder: Folder, host_id: str, finder: GpuFinder) -> protocol.Host:
    gpus, gpu_problem = finder.find()
    system, disk = os.uname(), os.statvfs(folder.root)
    cgroups = Cgroups(Path("/sys/fs/cgroup"), _read(Path("/proc/self/cgroup")))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {
        "protocol": protocol.VERSION,
        "host_id": host_id,
        "boot_id": clock.boot_id(),
        "hostname": system.nodename,
        "arch": "arm" if system.machine.startswith(("arm", "aarch")) else "x86",
        "cpus": min([len(os.sched_getaffinity(0)), *cgroups.cpu_limits()]),
        "memory_bytes": min([memory, *cgroups.memory_limits()]),
        "disk_bytes": disk.f_blocks * disk.f_frsize,
        "gpus": gpus,
        "gpu_problem": gpu_problem,
        "docker_problem": docker.probe(),
        "pythons": sorted(toolchains.pythons()),
        "nvcc": bool(toolchains.nvcc()),
        "addresses": list(_addresses()),
        "has_notice": False,
    }


def _addresses() -> Iterator[str]:
    with contextlib.suppress(OSError), socket.socket() as handle:
        for _, name in socket.if_nameindex():
            if name != "lo" and not name.startswith(_BRIDGES):
                with contextlib.suppress(OSError):  # It has no IPv4 address.
                    reply = fcntl.ioctl(handle, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
                    yield socket.inet_ntoa(reply[20:24])


class Cgroups:
    """The limits on a process's cgroups and their ancestors, in either cgroup version."""

    def __init__(self, mount: Path, membership: str) -> None:
        self._mount = mount
        self._membership = [line.split(":", 2) for line in membership.splitlines()]

    def cpu_limits(self) -> Iterator[int]:
        for group in self._groups("cpu"):
            quota, _, period = _read(group / "cpu.max").partition(" ")
            quota = quota or _read(group / "cpu.cfs_quota_us")
            period = period or _read(group / "cpu.cfs_period_us")
            if quota.isdecimal() and period.isdecimal():
                yield max(1, int(quota) // int(period))

    def memory_limits(self) -> Iterator[int]:
        for group in self._groups("memory"):
            limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
            if limit.isdecimal():
                yield int(limit)

    def _groups(self, controller: str) -> Iterator[Path]:
        for _, controllers, path in self._membership:
            if not controllers or controller in controllers.split(","):
                top = self._mount / controller if controllers else self._mount
                own = Path(path.lstrip("/"))
                yield from (top / group for group in (own, *own.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
