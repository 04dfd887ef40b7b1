"""The parameters of RunInstances."""

import re
from collections.abc import Sequence
from typing import Any, Final

from skerry_fleets.backends.aws.images import Image
from skerry_fleets.backends.aws.network import Subnet, tagging
from skerry_fleets.backends.boot.user_data import UserData
from skerry_fleets.backends.cloud import Account, digest, users_tags
from skerry_fleets.backends.protocol import Order

_BURSTABLE: Final = re.compile(r"t[0-9].*")
_SPOT: Final = {
    "MarketType": "spot",
    "SpotOptions": {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"},
}


def takes_placement_group(instance_type: str) -> bool:
    return not _BURSTABLE.fullmatch(instance_type) and "-flex." not in instance_type


def launch_request(
    account: Account,
    order: Order,
    image: Image,
    subnet: Subnet,
    groups: Sequence[str],
    placement_group: str,
) -> dict[str, Any]:
    offer, profile = order.offer, account.options.get("instance_profile")
    tags = {
        "Name": f"skerry-{order.fleet}-{order.id[:8]}",
        **dict(users_tags(order)),
        **account.own_tags(order),
    }
    disk = {
        "VolumeSize": max(image.size_gb, account.extras.rented_disk_gb(offer.disk_gb)),
        "VolumeType": "gp3",
        "DeleteOnTermination": True,
        "Encrypted": True,
    }
    interface = {
        "DeviceIndex": 0,
        "SubnetId": subnet.id,
        "Groups": list(groups),
        "AssociatePublicIpAddress": account.public_ip,
        "DeleteOnTermination": True,
    }
    request: dict[str, Any] = {
        # A token may not be used again with another subnet.
        "ClientToken": f"{order.id}-{digest(subnet.id)}",
        "ImageId": image.id,
        "InstanceType": offer.instance_type,
        "MinCount": 1,
        "MaxCount": 1,
        "NetworkInterfaces": [interface],
        "BlockDeviceMappings": [{"DeviceName": image.root_device, "Ebs": disk}],
        "TagSpecifications": [tagging(kind, tags) for kind in ("instance", "volume")],
        "UserData": UserData(account, order).with_dead_man().text(),
        # A container is one hop further, and has no business there unless it is to have a role.
        "MetadataOptions": {"HttpTokens": "required", "HttpPutResponseHopLimit": 1 + bool(profile)},
        "InstanceInitiatedShutdownBehavior": "terminate",
    }
    if offer.spot:
        request["InstanceMarketOptions"] = _SPOT
    if placement_group:
        request["Placement"] = {"GroupName": placement_group}
    if profile:
        request["IamInstanceProfile"] = {"Name": profile}
    if _BURSTABLE.fullmatch(offer.instance_type):  # Or a busy one would cost more than its price.
        request["CreditSpecification"] = {"CpuCredits": "standard"}
    return request
