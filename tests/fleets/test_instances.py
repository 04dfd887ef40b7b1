from dataclasses import replace
from datetime import timedelta

import pytest

from skerry.common.v1.resources_pb2 import GpuDevice
from skerry.gateway.v1.internal_pb2 import HostState
from skerry_fleets import deadlines, instances
from skerry_fleets.gpu_models import as_catalogued
from skerry_fleets.model import InstancePhase
from tests.fleets.hosts import NOON, facts, gpu, host

ENROLLING_DEADLINE = deadlines.OWN[InstancePhase.ENROLLING]


@pytest.mark.parametrize(
    ("product", "mebibytes", "name", "memory_gb"),
    [
        ("NVIDIA H100 80GB HBM3", 81559, "H100", 80),
        ("NVIDIA H100 PCIe", 81559, "H100", 80),
        ("NVIDIA H100 NVL", 95830, "H100NVL", 94),
        ("NVIDIA H200", 143771, "H200", 141),
        ("NVIDIA B200", 183359, "B200", 180),
        ("NVIDIA A100-SXM4-80GB", 81920, "A100", 80),
        ("NVIDIA A100-PCIE-40GB", 40960, "A100", 40),
        ("NVIDIA A10G", 23028, "A10G", 24),
        ("NVIDIA L40S", 46068, "L40S", 48),
        ("Tesla T4", 15360, "T4", 16),
        ("NVIDIA RTX A6000", 49140, "A6000", 48),
        ("NVIDIA RTX 6000 Ada Generation", 49140, "RTX6000Ada", 48),
        ("NVIDIA GeForce RTX 4080 SUPER", 16376, "RTX4080SUPER", 16),
        ("AMD Instinct MI300X-O", 196592, "MI300X", 192),
    ],
)
def test_a_gpu_gets_its_catalog_name_and_nominal_memory(product, mebibytes, name, memory_gb):
    found = as_catalogued(GpuDevice(name=product, memory_gb=mebibytes / 1024))

    assert (found.name, found.memory_gb) == (name, memory_gb)


def test_unknown_memory_stays_unknown():
    assert not as_catalogued(GpuDevice(name="[N/A]")).HasField("memory_gb")


def test_a_gpu_that_vanishes_stays_on_record_until_it_is_back():
    without = instances.observe(
        host(gpus=2).instance, HostState(connected=facts(gpus=[gpu(1)])), NOON
    )
    back = instances.observe(without, HostState(connected=facts(gpus=2)), NOON)

    assert {one.id: "vanished" in one.problem for one in without.facts.gpus} == {
        "g0": True,
        "g1": False,
    }
    assert [one.problem for one in back.facts.gpus] == ["", ""]


def test_news_of_an_older_way_to_the_host_is_ignored():
    instance = replace(host().instance, access_version=2)
    stale = HostState(unreachable="Wrong key.", lost=True, version=1)

    assert instances.observe(instance, stale, NOON) is instance
    assert instances.why_attempts_are_lost(instance, stale) == ""


def test_attempts_are_lost_only_after_the_grace_or_with_the_journal():
    def why(**state):
        return instances.why_attempts_are_lost(host().instance, HostState(**state))

    assert why(unreachable="Closed.") == why(connected=facts()) == ""
    assert "too long" in why(unreachable="Closed.", lost=True)
    assert "journal" in why(connected=facts(host_id="another"))


def test_enrolling_has_a_deadline():
    enrolling = host(phase=InstancePhase.ENROLLING)

    assert (
        instances.progress(enrolling, NOON + ENROLLING_DEADLINE - timedelta(seconds=1))
        is enrolling.instance
    )
    assert (
        instances.progress(enrolling, NOON + ENROLLING_DEADLINE).phase is InstancePhase.UNREACHABLE
    )


def test_a_draining_host_goes_only_when_it_is_empty():
    assert (
        instances.progress(host(phase=InstancePhase.DRAINING, held=1), NOON).phase
        is InstancePhase.DRAINING
    )
    assert (
        instances.progress(host(phase=InstancePhase.DRAINING), NOON).phase
        is InstancePhase.TERMINATING
    )


def test_a_gpu_that_is_replaced_leaves_the_record():
    replaced = HostState(connected=facts(gpus=[gpu(1), gpu(7)]))

    found = instances.observe(host(gpus=2).instance, replaced, NOON).facts.gpus

    assert [(one.id, one.problem) for one in found] == [("g1", ""), ("g7", "")]


def test_an_engine_is_remembered_while_it_is_away():
    seen = instances.observe(host().instance, HostState(connected=facts(docker_problem="")), NOON)

    assert instances.observe(seen, HostState(connected=facts()), NOON).has_had_engine
