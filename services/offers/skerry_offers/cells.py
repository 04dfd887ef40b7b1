"""The cells of a catalog's row, as gpuhunt writes them and as spreadsheets save them."""

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from typing import Final, TypeVar

from skerry.common.v1.resources_pb2 import CpuArch, GpuVendor
from skerry_offers.catalog import Gpus, Hardware
from skerry_spec.gpus import canonical_name, vendor_of
from skerry_spec.problems import quote

T = TypeVar("T")

HARDWARE_COLUMNS: Final = (
    *("cpu", "memory", "disk_size", "cpu_arch"),
    *("gpu_count", "gpu_name", "gpu_memory", "gpu_vendor"),
)
LONGEST_NAME: Final = 200
LONGEST_PROVIDER_DATA: Final = 4096
# Matching multiplies cores by bytes in 64 bits, which these leave room for.
_MOST: Final = {
    "price": 10**6,
    "cpu": 4096,
    "memory": 2**18,
    "disk_size": 2**24,
    "gpu_count": 1024,
    "gpu_memory": 2**16,
}

_NUMBER: Final = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")
_GROUPED: Final = re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]*)?")
_SWAP_MARKS: Final = str.maketrans(",.", ".,")
_TRUTHS: Final = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_ARCHES: Final = {
    **dict.fromkeys(("x86", "x86_64", "amd64", ""), CpuArch.CPU_ARCH_X86),
    **dict.fromkeys(("arm", "arm64", "aarch64"), CpuArch.CPU_ARCH_ARM),
}
_VENDORS: Final = {
    name.removeprefix("GPU_VENDOR_").lower(): number for name, number in GpuVendor.items() if number
}


class BadCell(ValueError):
    def __init__(self, column: str, text: str, remedy: str) -> None:
        super().__init__(f"`{column}` is {quote(text) if text.strip() else 'empty'}; {remedy}")


class Numbers:
    """Reads numbers with the decimal mark that the file uses, or refuses those that could be
    read two ways if that is not known."""

    def __init__(self, decimal_mark: str | None) -> None:
        self._mark = decimal_mark

    def read(self, column: str, text: str) -> Decimal:
        plain = text.strip().removeprefix("$").strip()
        if self._mark == ",":
            plain = plain.translate(_SWAP_MARKS)
        elif self._mark == "." and _GROUPED.fullmatch(plain):
            plain = plain.replace(",", "")
        if not _NUMBER.fullmatch(plain):
            example = f"1920{self._mark or '.'}5"
            raise BadCell(column, text, f"write a number like {example}, with no unit or grouping")
        if (number := Decimal(plain)) > _MOST[column]:
            raise BadCell(column, text, f"it can be at most {_MOST[column]}")
        return number

    def rate_nanos(self, text: str) -> int:
        return round(self.read("price", text).scaleb(9))

    def hardware(self, cells: tuple[str, ...]) -> Hardware:
        cpu, memory, disk, arch, *gpus = cells
        return Hardware(
            self._amount("cpu", cpu),
            self._amount("memory", memory),
            float(self.read("disk_size", disk)) if disk.strip() else 0,
            _choice("cpu_arch", arch, _ARCHES, "write `x86` or `arm`"),
            self._gpus(*gpus),
        )

    def _amount(self, column: str, text: str) -> float:
        if (amount := float(self.read(column, text))) < 0.001:
            raise BadCell(column, text, "a machine has more than that")
        return amount

    def _gpus(self, count: str, model: str, memory: str, vendor: str) -> Gpus:
        number = self.read("gpu_count", count) if count.strip() or model.strip() else Decimal(0)
        if number != int(number):
            raise BadCell("gpu_count", count, "write a whole number")
        if not number:
            return Gpus()
        model = canonical_name(name("gpu_name", model))
        vendor = vendor.strip() or vendor_of(model) or "nvidia"
        return Gpus(
            int(number),
            _choice("gpu_vendor", vendor, _VENDORS, f"write one of {', '.join(_VENDORS)}"),
            model,
            float(self.read("gpu_memory", memory)) if memory.strip() else 0,
            _capabilities().get(model, ""),
        )


def name(column: str, text: str) -> str:
    plain = text.strip()
    if not plain or len(plain) > LONGEST_NAME or not plain.isprintable():
        raise BadCell(column, text, f"write up to {LONGEST_NAME} printable characters")
    return plain


def spot(text: str) -> bool:
    return _choice("spot", text, _TRUTHS, "write `True` or `False`")


def provider_data(text: str) -> str:
    try:
        data = json.loads(text.strip() or "{}") if len(text) <= LONGEST_PROVIDER_DATA else None
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        remedy = f"write a JSON object of up to {LONGEST_PROVIDER_DATA} characters, or nothing"
        raise BadCell("provider_data", text, remedy)
    return json.dumps(data) if data else ""


def _choice(column: str, text: str, choices: Mapping[str, T], remedy: str) -> T:
    try:
        return choices[text.strip().lower()]
    except KeyError:
        raise BadCell(column, text, remedy) from None


@cache
def _capabilities() -> dict[str, str]:
    from gpuhunt import KNOWN_NVIDIA_GPUS  # A catalog that is already stored does not need it.

    return {
        canonical_name(gpu.name): "{}.{}".format(*gpu.compute_capability)
        for gpu in KNOWN_NVIDIA_GPUS
    }
