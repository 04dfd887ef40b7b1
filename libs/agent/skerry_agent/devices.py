"""Showing a job its own GPUs and no others."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from skerry_agent.shell import StartFailed

_SYS = Path("/sys")


def visibility(gpus: list[str], sysfs: Path = _SYS) -> dict[str, str]:
    """The variables for a job that could open every device of the host."""
    nvidia, amd = _by_vendor(gpus)
    variables = {
        "CUDA_VISIBLE_DEVICES": ",".join(nvidia),
        "ROCR_VISIBLE_DEVICES": ",".join(_rocr_name(address, sysfs) for address in amd),
    }
    if amd:
        # It counts within ROCr's choice. Unset, HIP would go by CUDA_VISIBLE_DEVICES.
        variables["HIP_VISIBLE_DEVICES"] = ",".join(map(str, range(len(amd))))
    return variables


def nvidia_visibility(gpus: list[str]) -> dict[str, str]:
    """CUDA images say "all", which an engine whose default runtime is NVIDIA's would obey."""
    return {"NVIDIA_VISIBLE_DEVICES": ",".join(_by_vendor(gpus)[0]) or "void"}


def host_config(gpus: list[str], sysfs: Path = _SYS) -> dict[str, Any]:
    """The part of a container's HostConfig that gives it these GPUs."""
    nvidia, amd = _by_vendor(gpus)
    config: dict[str, Any] = {}
    if nvidia:
        request = {"Driver": "nvidia", "DeviceIDs": nvidia, "Capabilities": [["gpu"]]}
        config["DeviceRequests"] = [request]
    if amd:
        paths = ["/dev/kfd", *(_render_node(address, sysfs) for address in amd)]
        config["Devices"] = [
            {"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rw"}
            for path in paths
        ]
        # By number, since the image may name the groups otherwise, or lack them.
        groups = {Path(path).stat().st_gid for path in paths if Path(path).exists()}
        config["GroupAdd"] = [str(group) for group in sorted(groups - {0})]
    return config


def _by_vendor(gpus: list[str]) -> tuple[list[str], list[str]]:
    nvidia = [gpu for gpu in gpus if gpu.startswith("GPU-")]
    return nvidia, [gpu.lower() for gpu in gpus if gpu not in nvidia]


def _render_node(address: str, sysfs: Path) -> str:
    for node in (sysfs / "bus/pci/devices" / address / "drm").glob("renderD*"):
        return f"/dev/dri/{node.name}"
    raise _unknown(address)


def _rocr_name(address: str, sysfs: Path) -> str:
    """ROCr knows a card by its unique ID or, where it has none, by its place among the GPUs."""
    domain, bus, device, function = (int(n, 16) for n in address.replace(".", ":").split(":"))
    location = bus << 8 | device << 3 | function
    nodes = sorted((sysfs / "class/kfd/kfd/topology/nodes").glob("*"), key=lambda n: int(n.name))
    cards = [card for card in map(_properties, nodes) if card.get("simd_count")]
    for index, card in enumerate(cards):
        if (card.get("domain", 0), card.get("location_id")) == (domain, location):
            return f"GPU-{card['unique_id']:016x}" if card.get("unique_id") else str(index)
    raise _unknown(address)


def _properties(node: Path) -> dict[str, int]:
    # A card that this user may not use is unreadable, and ROCr does not count it either.
    with contextlib.suppress(OSError, ValueError):
        lines = (node / "properties").read_text().splitlines()
        return {name: int(value) for name, value in map(str.split, lines)}
    return {}


def _unknown(address: str) -> StartFailed:
    return StartFailed(
        f"The amdgpu driver does not list the GPU at {address}. Check `amd-smi list` on the host."
    )
