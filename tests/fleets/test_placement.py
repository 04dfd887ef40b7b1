from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skerry.common.v1.resources_pb2 import CPU_ARCH_ARM, CPU_ARCH_X86, Resources
from skerry_fleets import instances
from skerry_fleets.model import (
    Allocation,
    AllocationPhase,
    Fleet,
    Host,
    Instance,
    InstancePhase,
    Size,
)
from skerry_fleets.placement import GB, Place, place, refusal, size_on_shared_host
from skerry_fleets.usage import WHOLE_PPB, share_ppb

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def host(name="a", cpus=8, held=0, phase=InstancePhase.READY, project="main"):
    instance = Instance(
        name, "f", name, phase, NOON, 0, "s", NOON, "", "", CPU_ARCH_X86, cpus * 1000, 32 * GB
    )
    return Host(
        Fleet("f", project, "local", "admin", NOON), instance, Size(held * 1000), int(held > 0)
    )


def request(name, cpus=1, memory_gb=1, age=0, arch=0):
    size = {"cpu_milli": cpus * 1000, "memory_bytes": memory_gb * GB, "cpu_arch": arch}
    return Allocation(name, AllocationPhase.WAITING, NOON - timedelta(seconds=age), "main", **size)


def outcome(decisions):
    return {
        one.allocation.id: one.host.instance.id if isinstance(one, Place) else one.reason
        for one in decisions
    }


@pytest.mark.parametrize(
    ("resources", "size"),
    [
        ({}, Size(100, GB // 8)),
        (
            {"cpu": {"count": {"min": 2, "max": 8}}, "memory": {"min_gb": 1.5}},
            Size(2000, 3 * GB // 2),
        ),
        ({"cpu": {"count": {"max": 8}}, "memory": {"max_gb": 1 / 16}}, Size(100, GB // 16)),
    ],
)
def test_a_range_gets_its_minimum(resources, size):
    assert size_on_shared_host(Resources(**resources)) == size


def test_the_older_request_gets_the_last_room():
    decided = outcome(place([request("new", 4), request("old", 4, age=9)], [host(held=4)]))

    assert decided == {
        "old": "a",
        "new": "Waiting for room in fleet local: it needs 4 CPUs and 1GB of memory.",
    }


def test_a_request_goes_to_the_fullest_host_with_room():
    assert outcome(place([request("r")], [host("empty"), host("busy", held=6)])) == {"r": "busy"}


@pytest.mark.parametrize(
    ("wanted", "hosts", "words"),
    [
        (request("r", cpus=9), [host()], "needs 9 CPUs and 1GB of memory"),
        (request("r", memory_gb=33), [host()], "has 8 CPUs and 32GB of memory"),
        (request("r", arch=CPU_ARCH_ARM), [host()], "needs 1 Arm CPU"),
        (request("r"), [host(project="other")], "has no fleet"),
        (request("r"), [host(phase=InstancePhase.DRAINING)], "has no fleet"),
    ],
)
def test_what_could_never_fit_is_told_why(wanted, hosts, words):
    assert words in refusal(wanted, hosts)
    assert words in outcome(place([wanted], hosts))["r"]


def test_an_unreachable_host_takes_nothing_but_is_worth_waiting_for():
    hosts = [host(phase=InstancePhase.UNREACHABLE)]

    assert refusal(request("r"), hosts) == ""
    assert "unreachable" in outcome(place([request("r")], hosts))["r"]


def test_enrolling_has_a_deadline():
    enrolling = host(phase=InstancePhase.ENROLLING)

    assert instances.progress(enrolling, NOON + timedelta(seconds=59)) == enrolling.instance
    late = instances.progress(enrolling, NOON + timedelta(seconds=60))
    assert late.phase is InstancePhase.UNREACHABLE


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 40)), max_size=30),
    st.lists(st.integers(1, 12), min_size=1, max_size=4),
)
def test_no_host_is_overbooked_and_shares_never_pass_one(wanted, sizes):
    hosts = [host(f"h{n}", cpus) for n, cpus in enumerate(sizes)]
    decisions = place([request(f"r{n}", *size) for n, size in enumerate(wanted)], hosts)

    assert len(decisions) == len(wanted)
    for one in hosts:
        whole = one.instance.size
        placed = [d.allocation.size for d in decisions if isinstance(d, Place) and d.host is one]
        free = whole - sum(placed, Size())
        assert Size().within(free)
        assert sum(share_ppb(size, whole) for size in placed) <= WHOLE_PPB
        assert not any(
            d.allocation.size.within(free) for d in decisions if not isinstance(d, Place)
        )
