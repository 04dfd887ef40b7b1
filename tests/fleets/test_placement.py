import pytest
from hypothesis import given
from hypothesis import strategies as st

from skerry.common.v1.resources_pb2 import CPU_ARCH_ARM, Resources
from skerry.fleets.v1.spec_pb2 import RUNTIME_DOCKER, RUNTIME_PROCESS
from skerry_fleets.decisions import Place
from skerry_fleets.model import InstancePhase
from skerry_fleets.usage import WHOLE_PPB, share_ppb
from skerry_spec.fitting import AUTO, GB, SHARED, Size, least_size
from tests.fleets.hosts import gpu, host, place, refusal, request


def outcome(requests, hosts):
    return {
        one.request.id: one.host.instance.id if isinstance(one, Place) else one.reason
        for one in place(requests, hosts)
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
    assert least_size(Resources(**resources)) == size


@pytest.mark.parametrize(
    ("blocks", "wanted", "cpus", "held", "seen"),
    [
        (1, request(), 8, 8, 0),
        (1, request(gpu="1"), 8, 8, 1),
        (1, request(gpu="4..8"), 8, 8, 8),
        (2, request(gpu="H100"), 4, 4, 4),
        (2, request(gpu="5"), 8, 8, 5),
        (AUTO, request(gpu="1"), 1, 1, 1),
        (AUTO, request(gpu="4..8"), 4, 4, 4),
        (AUTO, request(gpu="1", cpus=2.5), 3, 3, 1),
        (AUTO, request(gpu="1", memory_gb=5), 2, 2, 1),
        (SHARED, request(gpu="h100:80GB:2..", cpus=0.5), 0.5, 2, 2),
        (SHARED, request(gpu="0.."), 1, 0, 0),
    ],
)
def test_blocks_round_a_request_up_and_a_job_sees_only_what_it_asked_for(
    blocks, wanted, cpus, held, seen
):
    (placed,) = place([wanted], [host(gpus=8, blocks=blocks)])

    share = placed.share
    assert (share.size.cpu_milli, len(share.held_gpus), len(share.visible_gpus)) == (
        cpus * 1000,
        held,
        seen,
    )


def test_total_memory_and_capability_are_met():
    wanted = request(gpu="1..")
    wanted.resources.gpu.total_memory.min_gb = 200
    wanted.resources.gpu.compute_capability = "8.9"

    assert len(place([wanted], [host(gpus=8)])[0].share.visible_gpus) == 3
    wanted.resources.gpu.compute_capability = "10.0"
    assert refusal(wanted, [host(gpus=8)])


def test_one_block_of_eight_is_an_eighth_of_the_price():
    eight = host(gpus=8, blocks=AUTO)

    assert (
        share_ppb(place([request(gpu="1")], [eight])[0].share.size, eight.instance.size)
        == WHOLE_PPB // 8
    )
    assert share_ppb(Size(gpus=8), eight.instance.size) == WHOLE_PPB * 0.8


def test_a_sick_gpu_takes_no_work():
    hosts = [host(gpus=[gpu(0, problem="Errors."), gpu(1)], blocks=AUTO)]

    first, second = place([request("a", gpu="1"), request("b", gpu="1")], hosts)

    assert first.share.held_gpus == ("g1",)
    assert "Some GPUs take no work" in second.reason
    assert place([request()], hosts)[0].share.held_gpus == ("g0",)


def test_the_older_request_gets_the_last_room():
    assert outcome([request("new", 4), request("old", 4, age=9)], [host(held=4)]) == {
        "old": "a",
        "new": "Waiting for room in fleet pool: it needs 4 CPUs and 1GB of memory.",
    }


def test_a_request_goes_to_the_fullest_host_and_keeps_off_gpus():
    hosts = [host("empty"), host("busy", held=6), host("gpus", held=7, gpus=1)]

    assert outcome([request()], hosts) == {"r": "busy"}


def test_the_local_fleet_takes_a_run_only_when_it_is_named_or_alone():
    local, full = host("here", fleet="local"), host(held=8)

    assert outcome([request()], [local]) == {"r": "here"}
    assert "Waiting for room in fleet pool" in outcome([request()], [local, full])["r"]
    assert outcome([request(fleets=["main/local"])], [local, full]) == {"r": "here"}
    assert outcome([request(instances=[{"name": "here"}])], [local, full]) == {"r": "here"}


@pytest.mark.parametrize(
    ("wanted", "on", "container"),
    [
        (request(), host(docker_problem=""), True),
        (request(), host(), False),
        (request(), host(docker_problem="", runtime=RUNTIME_PROCESS), False),
        (request(container_key="image"), host(docker_problem="", runtime=RUNTIME_PROCESS), True),
        (
            request(python="3.11"),
            host(docker_problem="", runtime=RUNTIME_PROCESS, pythons=["3.11"]),
            False,
        ),
        (
            request(python="3.12"),
            host(docker_problem="", runtime=RUNTIME_PROCESS, pythons=["3.11"]),
            True,
        ),
        (request(nvcc=True), host(nvcc=True), False),
    ],
)
def test_who_gets_a_container(wanted, on, container):
    assert place([wanted], [on])[0].container is container


@pytest.mark.parametrize(
    ("wanted", "on", "words"),
    [
        (request(cpus=9), host(), "needs 9 CPUs and 1GB of memory"),
        (request(memory_gb=33), host(), "has 8 CPUs and 32GB of memory"),
        (request(arch=CPU_ARCH_ARM), host(), "needs 1 Arm CPU"),
        (request(gpu="1"), host(), "has no GPU"),
        (request(gpu="A100"), host(gpus=2), "has 2 x H100 80GB"),
        (request(gpu="24GB.."), host(gpus=[gpu(0, memory_gb=None)]), "has 1 x H100,"),
        (request(container_key="image"), host(), "which `image` needs. No Docker."),
        (request(python="3.13"), host(pythons=["3.11"]), "neither Python 3.13 nor a Docker engine"),
        (request(nvcc=True), host(), "neither nvcc"),
        (request(fleets=["pol"]), host(), "whose fleets are pool"),
        (request(by_admin=False), host(fleet="local"), "only the installation's admins"),
        (request(), host(project="other"), "has no fleet"),
        (request(), host(phase=InstancePhase.DRAINING), "No fleet is left"),
    ],
)
def test_what_could_never_fit_is_told_why(wanted, on, words):
    assert words in refusal(wanted, [on])
    assert words in outcome([wanted], [on])["r"]


@pytest.mark.parametrize(
    ("on", "words"),
    [
        (host(phase=InstancePhase.UNREACHABLE), "which is unreachable"),
        (host(runtime=RUNTIME_DOCKER), "unhealthy. No Docker."),
        (host(engine_is_away=True), "unhealthy. No Docker."),
        (host(gpus=8, blocks=3), "do not divide into 3 blocks"),
    ],
)
def test_a_host_that_may_recover_takes_nothing_but_is_worth_waiting_for(on, words):
    assert refusal(request(), [on]) == ""
    assert words in outcome([request()], [on])["r"]


@given(
    st.lists(
        st.tuples(
            st.integers(1, 9), st.integers(1, 40), st.sampled_from([None, "1", "2", "2..", "0..4"])
        ),
        max_size=30,
    ),
    st.lists(
        st.tuples(
            st.integers(1, 13), st.sampled_from([0, 4, 8]), st.sampled_from([SHARED, AUTO, 1, 2, 4])
        ),
        max_size=4,
    ),
)
def test_no_host_is_overbooked_no_gpu_has_two_holders_and_shares_never_pass_one(wanted, shapes):
    hosts = [
        host(f"h{n}", cpus=cpus, gpus=gpus, blocks=blocks)
        for n, (cpus, gpus, blocks) in enumerate(shapes)
    ]

    decisions = place([request(f"r{n}", *size) for n, size in enumerate(wanted)], hosts)

    assert len(decisions) == len(wanted)
    for one in hosts:
        whole = one.instance.size
        shares = [d.share for d in decisions if isinstance(d, Place) and d.host is one]
        held = [gpu_id for share in shares for gpu_id in share.held_gpus]
        assert sum((share.size for share in shares), Size()).within(whole)
        assert len(held) == len(set(held)) == sum(share.size.gpus for share in shares)
        assert all(set(share.visible_gpus) <= set(share.held_gpus) for share in shares)
        assert sum(share_ppb(share.size, whole) for share in shares) <= WHOLE_PPB


def test_under_process_only_containers_wait_for_an_engine_that_is_away():
    hosts = [host(runtime=RUNTIME_PROCESS, engine_is_away=True)]

    decided = outcome([request("plain"), request("image", container_key="image")], hosts)

    assert (decided["plain"], decided["image"].endswith("No Docker.")) == ("a", True)
    assert refusal(request(container_key="image"), hosts) == ""
