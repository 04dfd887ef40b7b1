import asyncio

import pytest

from skerry.money import format_usd
from skerry.offers.v1.offers_pb2 import Offer
from skerry_chassis.ids import new_id
from skerry_fleets.backends.aws import calls
from skerry_fleets.backends.protocol import (
    ClusterZoneFull,
    MachineState,
    NoCapacity,
    PartialListing,
    RegionUnusable,
)
from tests.backends.renting import listed, opened, order_for, rent, running, until_gone

pytestmark = pytest.mark.parametrize("cloud", ["aws"], indirect=True)


def offer_like(cloud, **fields):
    offer = Offer.FromString(cloud.offer.SerializeToString())
    offer.MergeFrom(Offer(**fields))
    return offer


def instance_of(cloud, order):
    found = cloud.ec2().describe_instances(InstanceIds=[cloud.machine(order.id).own_id])
    return found["Reservations"][0]["Instances"][0]


def groups_of(cloud, order):
    request = cloud.machine(order.id).request
    ids = [id_ for key, id_ in request.items() if ".SecurityGroupId." in key]
    assert ids, "or it would have the VPC's default group"
    return ids


def openings(cloud, order):
    ids = groups_of(cloud, order)
    return sorted(
        (rule["IpProtocol"], rule.get("FromPort"), source.get("CidrIp") or "its members")
        for group in cloud.ec2().describe_security_groups(GroupIds=ids)["SecurityGroups"]
        for rule in group["IpPermissions"]
        for source in rule["IpRanges"] + rule["UserIdGroupPairs"]
        if source.get("GroupId", group["GroupId"]) == group["GroupId"]
    )


async def test_what_is_launched(cloud):
    order = await rent(opened(cloud), offer_like(cloud, spot=True, disk_gb=250.5))

    instance, request = instance_of(cloud, order), cloud.machine(order.id).request
    assert (instance["InstanceType"], instance["InstanceLifecycle"]) == ("g6.xlarge", "spot")
    assert instance["ImageId"] == cloud.image("us-east-1", "gpu")
    assert instance["MetadataOptions"]["HttpTokens"] == "required"
    assert request["InstanceInitiatedShutdownBehavior"] == "terminate"
    (disk,) = instance["BlockDeviceMappings"]
    (volume,) = cloud.ec2().describe_volumes(VolumeIds=[disk["Ebs"]["VolumeId"]])["Volumes"]
    assert (volume["Size"], volume["VolumeType"]) == (251, "gp3")
    assert disk["Ebs"]["DeleteOnTermination"]
    assert {"Key": "skerry-id", "Value": order.id} in volume["Tags"]
    assert openings(cloud, order) == [("tcp", cloud.ssh_port, "0.0.0.0/0")]


async def test_a_machine_with_no_gpu_gets_a_plain_image_and_a_disk_that_holds_it(cloud):
    order = await rent(
        opened(cloud), Offer(region="us-east-1", instance_type="t3.large", disk_gb=5)
    )

    request = cloud.machine(order.id).request
    assert request["ImageId"] == cloud.image("us-east-1", "cpu")
    assert request["CreditSpecification.CpuCredits"] == "standard"


async def test_an_image_of_ones_own_is_looked_for_in_each_region(cloud):
    own = cloud.image("us-east-1", "own")
    backend = opened(cloud, images=["ami-0123456789abcdef0", "/no/such/parameter", own])

    order = await rent(backend, cloud.offer)

    assert instance_of(cloud, order)["ImageId"] == own
    with pytest.raises(RegionUnusable, match=r"no image .* in us-west-2"):
        await backend.create(order_for(offer_like(cloud, region="us-west-2")))


async def test_changed_sources_replace_our_rule_and_spare_an_operators(cloud):
    order = await rent(opened(cloud, "ours"), cloud.offer)
    (group,) = groups_of(cloud, order)
    rule = {"IpProtocol": "tcp", "FromPort": 9100, "ToPort": 9100, "CidrIp": "10.1.0.0/16"}
    cloud.ec2().authorize_security_group_ingress(GroupId=group, **rule)

    await rent(opened(cloud, "ours", ssh_sources=["10.0.0.0/8"]), cloud.offer)

    wanted = [("tcp", 9100, "10.1.0.0/16"), ("tcp", cloud.ssh_port, "10.0.0.0/8")]
    assert openings(cloud, order) == sorted(wanted)


async def test_each_zone_is_tried_once_and_only_those_that_are_allowed(cloud):
    cloud.sold_out = {("g6.xlarge", "us-east-1c"), ("g6.xlarge", "us-east-1b")}
    offer = offer_like(cloud, zone="us-east-1c", fallback_zones=["us-east-1b"])
    with pytest.raises(NoCapacity):
        await opened(cloud).create(order_for(offer))
    assert [one.place for one in cloud.launches] == ["us-east-1c", "us-east-1b"]

    offer.fallback_zones.append("us-east-1e")

    assert (await opened(cloud).create(order_for(offer))).zone == "us-east-1e"


async def test_a_repeat_finds_its_machine_though_an_earlier_zone_has_room_again(cloud):
    cloud.sold_out = {("g6.xlarge", "us-east-1a")}
    order = await rent(opened(cloud, "ours"), cloud.offer)
    cloud.sold_out.clear()

    assert (await opened(cloud, "ours").create(order)).zone == "us-east-1b"
    assert cloud.billed() == [order.id]


async def test_a_launch_that_is_accepted_and_then_dies_is_shown_as_leaving(cloud):
    backend, order = opened(cloud), order_for(cloud.offer)
    await backend.create(order)
    cloud.take_back(order.id)

    assert (await backend.find(order.id, order.offer)).state is MachineState.LEAVING
    await backend.delete(order.id, order.offer)
    assert await backend.find(order.id, order.offer) is None


async def test_a_machine_that_someone_stopped_is_leaving_since_its_disk_is_billed(cloud):
    backend = opened(cloud)
    order = await rent(backend, cloud.offer)
    cloud.machine(order.id).state = "stopped"

    assert (await backend.find(order.id, order.offer)).state is MachineState.LEAVING


@pytest.mark.parametrize("public_ip", [True, False])
async def test_an_existing_vpc_lends_the_subnets_that_suit_the_kind_of_address(cloud, public_ip):
    ec2 = cloud.ec2()
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    private, public = (
        ec2.create_subnet(VpcId=vpc, CidrBlock=f"10.0.{n}.0/24")["Subnet"]["SubnetId"]
        for n in (1, 2)
    )
    table = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
    gateway = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
    ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", GatewayId=gateway)
    ec2.associate_route_table(RouteTableId=table, SubnetId=public)
    by_vpc, by_subnet = (
        opened(cloud, vpcs=[vpc], public_ip=public_ip),
        opened(cloud, subnets=[private]),
    )

    orders = [await rent(backend, cloud.offer) for backend in (by_vpc, by_subnet)]

    subnets = [instance_of(cloud, order)["SubnetId"] for order in orders]
    assert subnets == [public if public_ip else private, private]
    with pytest.raises(RegionUnusable, match=r"no subnet to use in us-west-2.*`vpcs`"):
        await by_vpc.create(order_for(offer_like(cloud, region="us-west-2")))


async def test_a_cluster_has_one_zone_and_groups_that_go_with_it(cloud):
    backend, cluster = opened(cloud, "ours"), new_id()
    cloud.sold_out = {("g6.xlarge", "us-east-1a")}
    orders = await asyncio.gather(*(rent(backend, cloud.offer, cluster=cluster) for _ in range(2)))
    cloud.sold_out.clear()
    orders.append(await rent(opened(cloud, "ours"), cloud.offer, cluster=cluster))

    machines = [cloud.machine(order.id) for order in orders]
    ((zone, group),) = {(one.place, one.request["Placement.GroupName"]) for one in machines}
    assert zone == "us-east-1b"
    assert openings(cloud, orders[0]) == [
        ("-1", None, "its members"),
        ("tcp", cloud.ssh_port, "0.0.0.0/0"),
    ]
    cloud.sold_out = {("g6.xlarge", zone)}
    with pytest.raises(NoCapacity):
        await backend.create(order_for(cloud.offer, cluster=cluster))

    for order in orders:
        await backend.delete(order.id, order.offer)
    await opened(cloud).tidy(set())
    await backend.tidy({cluster})
    assert group in cloud.placement_groups
    await backend.tidy(set())
    assert cloud.placement_groups == {}
    names = [one["GroupName"] for one in cloud.ec2().describe_security_groups()["SecurityGroups"]]
    assert ["-ssh-" in name for name in names if name != "default"] == [True]


async def test_a_region_that_is_down_fails_the_listing_and_delays_no_other(cloud):
    backend = opened(cloud)
    cloud.regions_down.add("us-west-2")

    order = await rent(backend, cloud.offer)

    with pytest.raises(PartialListing, match="us-west-2") as partial:
        await listed(backend)
    assert [one.id for one in partial.value.machines] == [order.id]
    assert set(partial.value.silent_regions) == {"us-west-2"}
    await backend.delete(order.id, order.offer)
    await until_gone(backend, order)


async def test_a_machine_in_a_region_that_is_no_longer_configured_is_still_deleted(cloud):
    order = await rent(opened(cloud, "ours"), cloud.offer)
    cloud.credentials["regions"] = ["us-west-2"]
    backend = opened(cloud, "ours")

    await running(backend, order)
    await backend.delete(order.id, order.offer)

    assert cloud.billed() == []


async def test_spot_goes_to_the_cheapest_zone_with_room_within_max_price_at_its_own_rate(cloud):
    cloud.spot_prices = {"us-east-1a": "0.90", "us-east-1b": "0.50", "us-east-1c": "0.30"}
    cloud.sold_out = {("g6.xlarge", "us-east-1c")}
    backend, offer = opened(cloud), offer_like(cloud, spot=True, disk_gb=730, max_price_usd="0.60")

    machine = await backend.create(order_for(offer))

    assert (machine.zone, format_usd(machine.rate_nanos)) == ("us-east-1b", "0.585")
    cloud.sold_out.add(("g6.xlarge", "us-east-1b"))
    with pytest.raises(NoCapacity):
        await backend.create(order_for(offer))
    assert [one.place[-1] for one in cloud.launches] == ["c", "b", "b", "c"]


async def test_a_cluster_that_outgrew_its_zone_begins_again_in_another(cloud):
    backend, cluster = opened(cloud, listing_lag=0), new_id()
    first = await rent(backend, cloud.offer, cluster=cluster)
    cloud.sold_out = {("g6.xlarge", "us-east-1a")}
    with pytest.raises(ClusterZoneFull):
        await backend.create(order_for(cloud.offer, cluster=cluster))

    await backend.delete(first.id, first.offer)
    cloud.sold_out.clear()

    assert (await backend.create(order_for(cloud.offer, cluster=cluster))).zone == "us-east-1b"


async def test_credentials_that_are_replaced_need_no_restart(cloud, tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "SEARCH_AGAIN_SECONDS", 0)
    path, text = tmp_path / "AWS_SHARED_CREDENTIALS_FILE", "[default]\naws_secret_access_key=s\n"
    path.write_text(f"{text}aws_access_key_id=AKIAOLD")
    backend, order = opened(cloud, access_key=None, secret_key=None), order_for(cloud.offer)
    with pytest.raises(RegionUnusable):
        await backend.create(order)

    path.write_text(f"{text}aws_access_key_id={cloud.credentials['access_key']}")
    with pytest.raises(RegionUnusable):
        await backend.create(order)

    assert (await backend.create(order)).id == order.id
