"""The body of instances.insert."""

import re
from collections.abc import Sequence
from typing import Any, Final

from skerry.common.v1.resources_pb2 import CPU_ARCH_ARM
from skerry.offers.v1.offers_pb2 import Offer
from skerry_chassis.clouds import GCP_ACCELERATORS
from skerry_fleets.backends.boot.user_data import UserData
from skerry_fleets.backends.cloud import Account, users_tags
from skerry_fleets.backends.protocol import Order
from skerry_fleets.backends.rest import Json

GPU_IMAGE: Final = (
    "projects/ubuntu-os-accelerator-images/global/images/family/"
    "ubuntu-accelerator-2404-amd64-with-nvidia-580"
)
CPU_IMAGE: Final = "projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-{}"

_HYPERDISK_ONLY: Final = re.compile(r"[a-z]4[a-z]?-.*|a3-ultragpu-.*")
_GVNIC_ONLY: Final = re.compile(r"[a-z][3-9][a-z]?-.*|t2a-.*")
_COMPACT: Final = re.compile(r"(?:a[2-4]|c[2-4]d?|g[24]|h3|n2d?)-.*")


def image_for(account: Account, offer: Offer) -> str:
    arch = "arm64" if offer.cpu_arch == CPU_ARCH_ARM else "amd64"
    return next(iter(account.images), GPU_IMAGE if offer.gpu_count else CPU_IMAGE.format(arch))


def takes_placement_policy(instance_type: str) -> bool:
    return bool(_COMPACT.fullmatch(instance_type))


def instance_name(account: Account, id_: str) -> str:
    return f"{account.prefix}-{id_}"


def instance_body(
    account: Account, order: Order, image: Json, interface: Json, tags: Sequence[str], policy: str
) -> Json:
    offer, zone = order.offer, f"zones/{order.offer.zone}"
    labels = {_label_key(key): _label(value) for key, value in users_tags(order)}
    labels |= {key: _label(value) for key, value in account.own_tags(order).items()}
    user_data = UserData(account, order).with_dead_man().with_googles_ways().text()
    body: dict[str, Any] = {
        "name": instance_name(account, order.id),
        "machineType": f"{zone}/machineTypes/{offer.instance_type}",
        "labels": labels,
        "tags": {"items": list(tags)},
        "disks": [_boot_disk(account, offer, image, labels)],
        "networkInterfaces": [_interface(account, offer, interface)],
        "scheduling": _scheduling(offer, is_placed=bool(policy)),
        "metadata": {"items": [{"key": "user-data", "value": user_data}]},
    }
    if offer.gpu_count and offer.instance_type.startswith("n1-"):
        model = f"{zone}/acceleratorTypes/{GCP_ACCELERATORS[offer.gpu_name]}"
        body["guestAccelerators"] = [
            {"acceleratorType": model, "acceleratorCount": offer.gpu_count}
        ]
    if policy:
        body["resourcePolicies"] = [policy]
    if email := account.options.get("service_account"):
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        body["serviceAccounts"] = [{"email": email, "scopes": scopes}]
    return body


def _boot_disk(account: Account, offer: Offer, image: Json, labels: Json) -> Json:
    size = max(int(image["diskSizeGb"]), account.extras.rented_disk_gb(offer.disk_gb))
    disk = {
        "sourceImage": image["selfLink"],
        "diskSizeGb": str(size),
        "diskType": f"zones/{offer.zone}/diskTypes/pd-balanced",
        "labels": labels,
    }
    if _HYPERDISK_ONLY.fullmatch(offer.instance_type):
        disk["diskType"] = f"zones/{offer.zone}/diskTypes/hyperdisk-balanced"
        # What its price includes. By default it gets more, and is charged for that.
        disk |= {"provisionedIops": "3000", "provisionedThroughput": "140"}
    return {"boot": True, "autoDelete": True, "initializeParams": disk}


def _interface(account: Account, offer: Offer, interface: Json) -> Json:
    whole = dict(interface)
    if account.public_ip:
        whole["accessConfigs"] = [{"type": "ONE_TO_ONE_NAT", "name": "External NAT"}]
    if _GVNIC_ONLY.fullmatch(offer.instance_type):
        whole["nicType"] = "GVNIC"
    return whole


def _scheduling(offer: Offer, is_placed: bool) -> Json:
    stays_put = offer.gpu_count or offer.spot or is_placed or offer.instance_type.startswith("h3-")
    # A machine that has stopped has lost its jobs, and is replaced like any other.
    scheduling = {
        "onHostMaintenance": "TERMINATE" if stays_put else "MIGRATE",
        "automaticRestart": False,
    }
    if offer.spot:
        scheduling |= {"provisioningModel": "SPOT", "instanceTerminationAction": "DELETE"}
    return scheduling


def _label(text: str) -> str:
    return re.sub(r"[^a-z0-9_-]", "_", text.lower())[:63]


def _label_key(text: str) -> str:
    return _label(text if text[0].isalpha() else f"tag{text}")
