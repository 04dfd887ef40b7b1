import json

import httpx
import pytest

from skerry.offers.v1.offers_pb2 import Offer
from skerry_chassis.ids import new_id
from skerry_fleets.backends.protocol import (
    Denied,
    MachineState,
    OfferRefused,
    OutcomeUnknown,
    RegionUnusable,
)
from tests.backends.renting import listed, opened, order_for, rent, running, until_gone

pytestmark = pytest.mark.parametrize("cloud", ["gcp"], indirect=True)


def offer(instance_type, region="us-central1", **fields):
    return Offer(instance_type=instance_type, region=region, zone=f"{region}-a", **fields)


def rules_of(cloud, order):
    tags = cloud.machine(order.id).request["tags"]["items"]
    rules = [rule for rule in cloud.firewalls.values() if rule["targetTags"][0] in tags]
    return [
        (rule.get("allowed", "denied"), rule.get("sourceRanges") or rule["sourceTags"])
        for rule in sorted(rules, key=lambda rule: rule["priority"])
    ]


@pytest.mark.parametrize("spot", [False, True])
@pytest.mark.parametrize(
    ("instance_type", "gpu_name"),
    [
        ("e2-standard-2", ""),
        ("c4-standard-4", ""),
        ("n1-standard-8", "T4"),
        ("a3-megagpu-8g", "H100"),
    ],
)
async def test_each_kind_of_machine_is_ordered_as_it_must_be(cloud, instance_type, gpu_name, spot):
    wanted = offer(instance_type, gpu_name=gpu_name, gpu_count=2 * bool(gpu_name), spot=spot)
    wanted.disk_gb = 250

    order = await rent(opened(cloud), wanted, cluster=new_id())

    body = cloud.machine(order.id).request
    (disk,) = body["disks"]
    assert (disk["autoDelete"], disk["initializeParams"]["diskSizeGb"]) == (True, "250")
    assert ("nvidia" in disk["initializeParams"]["sourceImage"]) == bool(gpu_name)
    assert body["scheduling"].get("instanceTerminationAction") == ("DELETE" if spot else None)
    t4s = {"acceleratorType": "zones/us-central1-a/acceleratorTypes/nvidia-tesla-t4"}
    assert body.get("guestAccelerators", []) == [t4s | {"acceleratorCount": 2}] * (gpu_name == "T4")
    assert "serviceAccounts" not in body


async def test_an_image_and_a_service_account_of_ones_own(cloud):
    family = "projects/stand-in/global/images/family/"
    backend = opened(cloud, images=[f"{family}own"], service_account="jobs@example.com")

    body = cloud.machine((await rent(backend, cloud.offer)).id).request

    assert body["disks"][0]["initializeParams"]["diskSizeGb"] == "150", "the image needs that"
    assert body["serviceAccounts"][0]["email"] == "jobs@example.com"
    with pytest.raises(Denied, match=r"no image .*/gone\. Set `image`"):
        await opened(cloud, images=[f"{family}gone"]).create(order_for(cloud.offer))


async def test_only_ssh_is_open_from_the_sources_now_configured(cloud):
    ssh = [{"IPProtocol": "tcp", "ports": [str(cloud.ssh_port)]}]
    order = await rent(opened(cloud, "ours"), cloud.offer)
    assert rules_of(cloud, order) == [(ssh, ["0.0.0.0/0"]), ("denied", ["0.0.0.0/0"])]

    await rent(opened(cloud, "ours", ssh_sources=["10.0.0.0/8"]), cloud.offer)

    assert rules_of(cloud, order) == [(ssh, ["10.0.0.0/8"]), ("denied", ["0.0.0.0/0"])]


async def test_a_shared_vpcs_subnet_is_used_and_its_rules_are_in_the_host_project(cloud):
    network = "projects/host/global/networks/shared"
    backend = opened(cloud, network=network, subnet="gpus")

    (interface,) = cloud.machine((await rent(backend, cloud.offer)).id).request["networkInterfaces"]

    assert interface["subnetwork"] == "projects/host/regions/us-central1/subnetworks/gpus"
    assert {project for project, _ in cloud.firewalls} == {"host"}
    with pytest.raises(RegionUnusable, match="no subnet gpus in us-east4"):
        await backend.create(order_for(offer("e2-standard-2", "us-east4")))
    with pytest.raises(Denied, match="Correct `project` or `network`"):
        await opened(cloud, network="gone").create(order_for(cloud.offer))


async def test_a_cluster_has_a_rule_and_a_policy_that_go_with_it(cloud):
    backend, cluster = opened(cloud), new_id()
    order = await rent(backend, cloud.offer, cluster=cluster)
    body = cloud.machine(order.id).request
    assert ([{"IPProtocol": "all"}], body["tags"]["items"][1:]) in rules_of(cloud, order)
    assert body["resourcePolicies"] == list(cloud.policies) != []
    await backend.delete(order.id, order.offer)
    await until_gone(backend, order)

    await opened(cloud).tidy(set())
    await backend.tidy({cluster})
    assert (len(cloud.firewalls), len(cloud.policies)) == (3, 1)
    await backend.tidy(set())
    assert (len(cloud.firewalls), len(cloud.policies)) == (2, 0)


@pytest.mark.parametrize("kind", ["throttle", "forbidden", "outage"])
async def test_a_failure_to_follow_an_accepted_launch_never_means_that_nothing_was_made(
    cloud, kind
):
    backend, order = opened(cloud), order_for(cloud.offer)

    def fail(**_):
        raise cloud.failure(kind)

    cloud._zoneOperations_wait = fail

    with pytest.raises(OutcomeUnknown):
        await backend.impatient.create(order)
    await running(backend, order)


async def test_a_launch_whose_operation_was_throttled_can_be_made_again(cloud):
    cloud.operation_failures = iter(["throttle"])

    order = await rent(opened(cloud), cloud.offer, is_new=True)

    assert (len(cloud.launches), cloud.billed()) == (2, [order.id])


async def test_a_zone_that_is_closed_to_the_project_rules_out_only_its_offer(cloud):
    closed = offer("e2-standard-2")
    closed.zone = "us-central1-z"

    with pytest.raises(OfferRefused):
        await opened(cloud).create(order_for(closed))


@pytest.mark.parametrize("spot", [False, True])
async def test_the_guest_agent_keeps_our_host_key_and_a_spot_machine_stays_on(cloud, spot):
    order = await rent(opened(cloud), offer("e2-standard-2", spot=spot))

    user_data = cloud.machine(order.id).user_data
    assert "set_host_keys = false" in user_data
    assert ("handle-power-key" in user_data) == spot


async def test_a_machine_that_has_powered_itself_off_is_leaving_until_it_is_deleted(cloud):
    backend = opened(cloud)
    order = await rent(backend, cloud.offer)
    cloud.machine(order.id).state = "stopped"

    assert (await backend.find(order.id, order.offer)).state is MachineState.LEAVING


async def test_a_zone_that_cannot_be_listed_fails_the_listing_only_in_our_regions(cloud):
    cloud.credentials["regions"] = ["us-central1"]
    backend = opened(cloud)
    order = await rent(backend, cloud.offer)

    cloud.unreachable_zones = ["europe-west4-a"]
    assert await listed(backend) == [order.id]
    cloud.unreachable_zones = ["us-central1-a"]
    with pytest.raises(OutcomeUnknown, match="us-central1-a"):
        await backend.list()


@pytest.mark.parametrize("content", ["", "[]", "not JSON", '{"type": "service_account"}', "cut"])
async def test_a_key_file_that_is_damaged_is_named_and_never_quoted(cloud, content):
    path = cloud.key_file("ours")
    whole = json.loads(path.read_text())
    cut = json.dumps(whole | {"private_key": whole["private_key"][:300]})
    path.write_text(cut if content == "cut" else content)
    backend = opened(cloud)

    with pytest.raises(Denied, match=r"ours\.json is missing, or holds no Google") as failure:
        await backend.list()

    assert "PRIVATE" not in str(failure.value)
    cloud.key_file("ours")
    assert await listed(backend) == [], "a file that is mended needs no restart"


@pytest.mark.parametrize(
    "change",
    [{"machine_type": "x"}, {"name": "Capital"}, {"scheduling": {"onHostMaintenance": "X"}}],
)
async def test_the_stand_in_refuses_what_the_specification_does(cloud, change):
    body = cloud.machine((await rent(opened(cloud), cloud.offer)).id).request | {"name": "other"}
    url = f"{cloud.web.url}/projects/stand-in/zones/us-central1-a/instances?requestId={new_id()}"
    with httpx.Client(headers={"Authorization": "Bearer a-token"}, trust_env=False) as http:
        assert http.post(url, json=body | change).status_code == 400
        assert http.post(url, json=body).status_code == 200
