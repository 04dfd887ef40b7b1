"""Finding the AMI to launch in one region."""

from typing import Final, NamedTuple

from skerry.common.v1.resources_pb2 import CPU_ARCH_ARM
from skerry.offers.v1.offers_pb2 import Offer
from skerry_fleets.backends.aws.calls import Calls
from skerry_fleets.backends.cloud import Account
from skerry_fleets.backends.protocol import RegionUnusable

GPU_IMAGE: Final = (
    "/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
)
CPU_IMAGE: Final = "/aws/service/canonical/ubuntu/server/24.04/stable/current/{}/hvm/ebs-gp3/ami-id"


class Image(NamedTuple):
    id: str
    root_device: str
    size_gb: int


def candidates(account: Account, offer: Offer) -> tuple[str, ...]:
    arch = "arm64" if offer.cpu_arch == CPU_ARCH_ARM else "amd64"
    return tuple(account.images) or (GPU_IMAGE if offer.gpu_count else CPU_IMAGE.format(arch),)


async def find_image(calls: Calls, names: tuple[str, ...]) -> Image:
    """The first of these IDs and SSM parameters that is of this region."""
    for name in names:
        id_ = await calls.parameter(name) if name.startswith("/") else name
        for image in await calls.every("describe_images", "Images", image_id=[id_]) if id_ else ():
            root = image["RootDeviceName"]
            disks = [one for one in image["BlockDeviceMappings"] if one["DeviceName"] == root]
            return Image(id_, root, disks[0]["Ebs"]["VolumeSize"] if disks else 0)
    raise RegionUnusable(
        f"AWS has no image {' or '.join(names[:3])} in {calls.region}. "
        "Add one of that region to `image` in config.yml."
    )
