"""The names of GPUs, spelled as gpuhunt's price catalogs spell them."""

import re
from typing import Final

_NAMES_BY_VENDOR: Final = {
    "nvidia": """
        A10 A10G A16 A30 A40 A100 A4000 A4500 A5000 A6000 B200 B300 GB200 GB300 GH200 H100 H100NVL
        H200 H200NVL L4 L40 L40S P100 T4 V100 RTX2000Ada RTX4000Ada RTX5000Ada RTX6000 RTX6000Ada
        RTXPRO4500 RTXPRO6000 RTX2060 RTX2060SUPER RTX2070 RTX2070SUPER RTX2080 RTX2080SUPER
        RTX2080Ti RTX3050 RTX3060 RTX3060Ti RTX3070 RTX3070Ti RTX3080 RTX3080Ti RTX3090 RTX3090Ti
        RTX4060 RTX4060Ti RTX4070 RTX4070SUPER RTX4070Ti RTX4070TiSUPER RTX4080 RTX4080SUPER RTX4090
        RTX5060 RTX5060Ti RTX5070 RTX5070Ti RTX5080 RTX5090
    """,
    "amd": "MI100 MI210 MI250 MI250X MI300A MI300X MI308X MI325X MI350X MI355X",
    "intel": "Gaudi Gaudi2 Gaudi3",
    "tenstorrent": "n150 n300 p100a p150 p300 tt-galaxy-bh tt-galaxy-wh",
}
_VENDORS: Final = {
    name: vendor for vendor, names in _NAMES_BY_VENDOR.items() for name in names.split()
}
_SPELLINGS: Final = {name.upper().replace("-", ""): name for name in _VENDORS}

_TPU: Final = re.compile(r"(?:tpu[- ]?)?(v[0-9](?:p|e|litepod)?(?:-[0-9]+)?)", re.IGNORECASE)
_SEPARATOR: Final = re.compile(r"[\s_-]+")
_BRAND: Final = re.compile(r"NVIDIA|GEFORCE|TESLA|QUADRO|AMD|INSTINCT|INTEL|GENERATION")
# Words of a product's name that catalogs leave out of the model's.
MEMORY_WORD: Final = re.compile(r"(?<![^\s_-])[0-9]{1,4} ?(?:GB|GIB|GI|G)(?![^\s_-])", re.I)
BOARD_WORD: Final = re.compile(r"(?<![^\s_-])(?:SXM[0-9]?|PCIE|HBM[0-9]E?)(?![^\s_-])", re.I)


def canonical_name(text: str) -> str:
    """`RTX4090` for `rtx 4090`, and `A100` for `NVIDIA A100-SXM4-80GB`.

    A model that is not known here comes out in capitals, so that equal names still compare equal.
    """
    if tpu := _TPU.fullmatch(text.strip()):
        return tpu[1].lower()
    words = _SEPARATOR.split(BOARD_WORD.sub("", MEMORY_WORD.sub("", text)).upper())
    name = "".join(word for word in words if not _BRAND.fullmatch(word))
    if re.match(r"RTXA[0-9]", name):
        name = name.removeprefix("RTX")
    return _SPELLINGS.get(name, name)


def vendor_of(name: str) -> str | None:
    """The maker of a known model, as a file spells it."""
    name = canonical_name(name)
    return "google" if _TPU.fullmatch(name) else _VENDORS.get(name)


def model_numbered(text: str) -> str | None:
    """The model that people call by its number alone: `RTX4090` for `4090`."""
    if not text[:1].isdigit():
        return None
    names = (canonical_name(f"{prefix}{text}") for prefix in ("RTX", "A"))
    return next((name for name in names if name in _VENDORS and len(text) >= 4), None)
