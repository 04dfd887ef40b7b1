"""What offers and fleets must agree on for each cloud: what it can launch, and what that costs."""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from skerry_chassis.backends import BackendSettings

HOURS_IN_A_MONTH: Final = 730
LAMBDA_API: Final = "https://cloud.lambda.ai/api/v1"
# Those that every account has without opting in.
AWS_REGIONS: Final = (
    *("us-east-1", "us-east-2", "us-west-1", "us-west-2", "ca-central-1", "sa-east-1"),
    *("eu-central-1", "eu-north-1", "eu-west-1", "eu-west-2", "eu-west-3", "ap-south-1"),
    *("ap-northeast-1", "ap-northeast-2", "ap-northeast-3", "ap-southeast-1", "ap-southeast-2"),
)

_AWS_CPU_TYPE: Final = re.compile(r"(?:[cmr][4-9]|t[2-4]|[di][3-9]|[xz][0-9])[a-z]*(?:-flex)?\..+")
_GCP_CPU_TYPE: Final = re.compile(
    r"e2-(?:micro|small|medium)|[cehmnt][0-9][ad]?-(?:standard|highcpu|[a-z]+mem)-[0-9]+(?:-lssd)?"
)
_GCP_GPU_TYPE: Final = re.compile(r"a[2-4]-[a-z]+gpu-[0-9]+g|g[24]-standard-[0-9]+")
# On demand, these need a reservation.
_GCP_SPOT_ONLY: Final = re.compile(r"a3-highgpu-[124]g|a3-ultragpu-.*|a4-.*")
# An N1 machine is ordered apart from its GPUs.
GCP_ACCELERATORS: Final = {name: f"nvidia-tesla-{name.lower()}" for name in ("T4", "V100", "P100")}
# The default images have NVIDIA's open driver, which begins with the T4's generation.
_WITHOUT_DRIVER: Final = re.compile(r"K[0-9]+|M60|P4|P100|V100|V520|Radeon.*|MI[0-9].*")


class Shape(NamedTuple):
    """As much of an offer as decides whether it can be launched."""

    instance_type: str
    gpu_name: str
    is_arm: bool
    spot: bool
    has_zone: bool


def _aws_launches(shape: Shape) -> bool:
    if shape.gpu_name:
        return shape.instance_type.startswith(("g", "p")) and not shape.is_arm
    return bool(_AWS_CPU_TYPE.fullmatch(shape.instance_type)) and "metal" not in shape.instance_type


def _gcp_launches(shape: Shape) -> bool:
    name = shape.instance_type
    if not shape.has_zone or (not shape.spot and _GCP_SPOT_ONLY.fullmatch(name)):
        return False
    if shape.gpu_name and name.startswith("n1-"):
        return shape.gpu_name in GCP_ACCELERATORS and bool(_GCP_CPU_TYPE.fullmatch(name))
    return bool((_GCP_GPU_TYPE if shape.gpu_name else _GCP_CPU_TYPE).fullmatch(name))


@dataclass(frozen=True)
class Cloud:
    catalog: str
    launches: Callable[[Shape], bool]
    billing_minimum_seconds: int = 0
    billing_step_seconds: int = 0
    # For a GB and a month, in the cloud's cheapest regions. 0 where the type includes its disk.
    disk_nanos: int = 0
    # The default images do not fit on less.
    least_disk_gb: int = 0
    # A public address for an hour: on demand, and on a spot machine.
    address_nanos: tuple[int, int] = (0, 0)
    # Its catalog prices whole regions, and the backend keeps each cluster in one zone.
    picks_zone: bool = False


CLOUDS: Final[Mapping[str, Cloud]] = {
    "aws": Cloud(
        "aws",
        _aws_launches,
        billing_minimum_seconds=60,
        disk_nanos=80_000_000,
        least_disk_gb=75,
        address_nanos=(5_000_000, 5_000_000),
        picks_zone=True,
    ),
    "gcp": Cloud(
        "gcp",
        _gcp_launches,
        billing_minimum_seconds=60,
        disk_nanos=100_000_000,
        least_disk_gb=30,
        address_nanos=(5_000_000, 2_500_000),
    ),
    "lambda": Cloud("lambdalabs", lambda shape: not shape.spot, billing_step_seconds=60),
}


def can_launch(backend: BackendSettings, shape: Shape) -> bool:
    if (cloud := CLOUDS.get(backend.type)) is None:
        return True
    if backend.options.get("images"):
        has_image = not shape.is_arm
    else:
        has_image = backend.type == "lambda" or not _WITHOUT_DRIVER.fullmatch(shape.gpu_name)
    return has_image and cloud.launches(shape)


def picks_zone(backend_type: str) -> bool:
    return backend_type in CLOUDS and CLOUDS[backend_type].picks_zone


class Extras(NamedTuple):
    """What a machine costs beyond its catalog's price."""

    disk_nanos: int = 0
    least_disk_gb: int = 0
    address_nanos: tuple[int, int] = (0, 0)

    @classmethod
    def of(cls, backend: BackendSettings) -> "Extras":
        if (cloud := CLOUDS.get(backend.type)) is None:
            return cls()
        return cls(
            backend.options.get("disk_nanos", cloud.disk_nanos),
            cloud.least_disk_gb,
            cloud.address_nanos if backend.options.get("public_ip", True) else (0, 0),
        )

    def rented_disk_gb(self, asked_gb: float) -> int:
        return max(self.least_disk_gb, math.ceil(asked_gb))

    def disk_rate_nanos(self, asked_gb: float) -> int:
        return self.rented_disk_gb(asked_gb) * self.disk_nanos // HOURS_IN_A_MONTH


def lambda_key(backend: BackendSettings) -> str:
    """Empty if there is none, or none that could be sent."""
    key = str(backend.options.get("api_key") or os.environ.get("LAMBDA_API_KEY", "")).strip()
    return key if key.isascii() and key.isprintable() else ""


def lambda_stock(instance_types: Any) -> frozenset[tuple[str, str]]:
    """Each instance type and region that a reply of `/instance-types` has capacity for."""
    try:
        return frozenset(
            (str(name), str(region["name"]))
            for name, entry in instance_types["data"].items()
            for region in entry["regions_with_capacity_available"]
        )
    except (KeyError, TypeError, AttributeError):
        raise ValueError("Its list of instance types was not understood.") from None
