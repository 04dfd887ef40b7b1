"""Every kind of fault. Each is a context that lasts as long as it does, and says whether it hit."""

import contextlib
import enum
import signal
import subprocess
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from skerry_agent import processes
from skerry_embedded.layout import SERVICES
from tests.soak.world import HOSTS, RENTED, SSH_HOSTS


class Harm(enum.Flag):
    """What a fault may cost. Any other may only delay."""

    NONE = 0
    REQUESTS = enum.auto()
    JOBS = enum.auto()  # Those on its host may be interrupted.
    OUTPUT = enum.auto()  # That of jobs on its host may have gaps.


class Kind(NamedTuple):
    name: str
    inflict: Callable
    targets: tuple[str, ...]
    weight: float
    harm: Harm = Harm.NONE
    lasts: bool = True
    # Two faults of one target and layer do not overlap, or the first to end would lift both.
    layer: str = ""
    is_fatal: bool = False  # It ends the process that is its target.


def _one(found, pick):
    return [found[pick % len(found)]] if found else []


def _part(world, target, pick):
    return world.processes_of(target)


def _main_process(world, target, pick):
    return world.processes_of(target)[:1]


def _backend(world, target, pick):
    return _one(world.processes_of(target)[1:], pick)


def _shim(world, target, pick):
    return world.agents[target].shims()


def _forker(world, target, pick):
    return world.agents[target].forkers()


def _runner(world, target, pick):
    return _one(world.agents[target].runners(), pick)


def _master(world, target, pick):
    return _one(world.masters(), pick)


@contextlib.contextmanager
def _send(number, find, world, target, pick):
    processes.send(found := find(world, target, pick), number)
    yield bool(found)


@contextlib.contextmanager
def _freeze(find, world, target, pick):
    processes.send(found := find(world, target, pick), signal.SIGSTOP)
    try:
        yield bool(found)
    finally:
        processes.send(found, signal.SIGCONT)


_kill = partial(partial, _send, signal.SIGKILL)
_stop = partial(partial, _freeze)


@contextlib.contextmanager
def _restart(world, target, pick):
    """As a service manager does. PostgreSQL can hang if it is told to stop as it recovers."""
    processes.send(found := _main_process(world, target, pick), signal.SIGINT)
    yield bool(found)
    processes.send(found, signal.SIGKILL)


@contextlib.contextmanager
def _kill_supervisor(world, target, pick):
    processes.send(world.processes_of(target), signal.SIGKILL)
    yield True
    world.system.client.close()
    world.system.up()


@contextlib.contextmanager
def _kill_sessions(world, target, pick):
    sshd = world.hosts[target].sshd
    had_any = sshd.connections() > 0
    sshd.drop_connections()
    yield had_any


def _between(begin, end):
    @contextlib.contextmanager
    def inflict(world, target, pick):
        sshd = world.hosts[target].sshd
        getattr(sshd, begin)()
        yield True
        getattr(sshd, end)()

    return inflict


@contextlib.contextmanager
def _partition(world, target, pick):
    with world.hosts[target].partitioned():
        yield True


@contextlib.contextmanager
def _fill_disk(world, target, pick):
    with world.hosts[target].full_disk():
        yield True


@contextlib.contextmanager
def _set_clock(world, target, pick):
    world.hosts[target].set_clock((-1) ** pick * (90, 7200, 400 * 86400)[pick % 3])
    yield True


@contextlib.contextmanager
def _take_machine(world, target, pick):
    taken = _one(sorted(world.provider.machines()), pick)
    for id_ in taken:
        with contextlib.suppress(KeyError, subprocess.CalledProcessError):  # It has just gone.
            world.provider.vanish(id_)
    yield bool(taken)


@contextlib.contextmanager
def _hold_replies(world, target, pick):
    world.provider.hold_replies(target)
    yield True
    world.provider.release_replies(target)


@contextlib.contextmanager
def _sell_out(world, target, pick):
    world.provider.sell_out(target)
    yield True
    world.provider.sell_out()


_CONTROL = (*SERVICES, "redis", "postgres")
_LOSS = Harm.JOBS | Harm.REQUESTS

KINDS = (
    Kind("kill -9", _kill(_main_process), _CONTROL, 16, lasts=False, is_fatal=True),
    Kind("SIGSTOP", _stop(_part), (*_CONTROL, "supervisor"), 14),
    Kind("restart", _restart, ("postgres", "redis"), 4, layer="restart", is_fatal=True),
    Kind("kill -9 a process of", _kill(_backend), ("postgres",), 1, lasts=False),
    Kind("kill -9", _kill(_part), ("envoy",), 3, Harm.REQUESTS, lasts=False, is_fatal=True),
    Kind("SIGSTOP", _stop(_part), ("envoy",), 2, Harm.REQUESTS),
    Kind("kill -9", _kill_supervisor, ("supervisor",), 4, Harm.REQUESTS, is_fatal=True),
    Kind("kill -9 the shim of", _kill(_shim), HOSTS, 7, lasts=False, layer="shim", is_fatal=True),
    Kind("SIGSTOP the shim of", _stop(_shim), HOSTS, 5, layer="shim"),
    Kind("kill -9 the forker of", _kill(_forker), HOSTS, 2, lasts=False, layer="forker"),
    Kind("SIGSTOP the forker of", _stop(_forker), HOSTS, 2, layer="forker"),
    Kind("kill -9 a runner of", _kill(_runner), HOSTS, 8, _LOSS, lasts=False, layer="runner"),
    Kind("SIGSTOP a runner of", _stop(_runner), HOSTS, 5, layer="runner"),
    Kind("kill -9", _kill(_master), ("an ssh master",), 4, Harm.REQUESTS, lasts=False),
    Kind("SIGSTOP", _stop(_master), ("an ssh master",), 4, Harm.REQUESTS),
    Kind("kill -9 the sessions of", _kill_sessions, SSH_HOSTS, 4, Harm.REQUESTS, False, "sshd"),
    Kind("SIGSTOP the sshd of", _between("freeze", "thaw"), SSH_HOSTS, 4, _LOSS, layer="sshd"),
    Kind("kill -9 the sshd of", _between("cut", "restore"), SSH_HOSTS, 4, _LOSS, layer="sshd"),
    Kind("power off", _between("power_off", "restore"), SSH_HOSTS, 2, _LOSS, True, "sshd", True),
    Kind("partition", _partition, SSH_HOSTS, 7, _LOSS, layer="network"),
    Kind("fill the disk of", _fill_disk, SSH_HOSTS, 6, _LOSS | Harm.OUTPUT, layer="disk"),
    Kind("set a wrong clock on", _set_clock, SSH_HOSTS, 2, lasts=False, layer="clock"),
    Kind("take away a machine that is", _take_machine, (RENTED,), 3, Harm.JOBS, lasts=False),
    Kind("hold the provider's replies to", _hold_replies, ("create", "list", "delete"), 3),
    Kind("sell out", _sell_out, ("l4-1",), 1),
)
