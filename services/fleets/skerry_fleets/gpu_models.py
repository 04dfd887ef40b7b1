"""From what a host's tools say of a GPU to what price catalogs and users call it."""

from skerry.common.v1.resources_pb2 import GpuDevice
from skerry_spec.gpus import canonical_name

NOMINAL_GB = (
    4,
    6,
    8,
    10,
    11,
    12,
    16,
    20,
    24,
    32,
    40,
    48,
    64,
    80,
    94,
    96,
    128,
    141,
    180,
    192,
    256,
    288,
)
# Error correction and the driver keep up to this part: a 48GB L40S reports 45.
MOST_RESERVED = 0.1


def as_catalogued(found: GpuDevice) -> GpuDevice:
    gpu = GpuDevice()
    gpu.CopyFrom(found)
    gpu.name = _name(found.name)
    if found.HasField("memory_gb"):
        gpu.memory_gb = _nominal(found.memory_gb)
    return gpu


def _name(product: str) -> str:
    if product.strip("[] ") in ("", "N/A"):
        return "unknown"
    # AMD's names may end in the form of the board: MI300X-O, MI300X OAM, MI300X VF.
    for form in ("-O", " OAM", " VF"):
        product = product.removesuffix(form)
    return canonical_name(product)


def _nominal(reported: float) -> float:
    near = (size for size in NOMINAL_GB if size * (1 - MOST_RESERVED) <= reported <= size + 0.1)
    return next(near, round(reported))
