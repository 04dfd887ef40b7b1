"""Why no offer fits: the constraint that left none, and the offer that came nearest."""

import difflib
from collections.abc import Sequence
from functools import lru_cache, reduce
from operator import and_
from typing import Final, TypeVar

import numpy as np

from skerry.common.v1.policies_pb2 import SPOT_POLICY_SPOT
from skerry.common.v1.resources_pb2 import CPU_ARCH_ARM
from skerry.offers.v1 import offers_pb2 as offers
from skerry.offers.v1.offers_pb2 import Miss, Offer
from skerry_offers.matching import Asker, Check, passing
from skerry_offers.prices import Prices
from skerry_offers.table import Numbers, Rows, Table
from skerry_spec import fitting
from skerry_spec.fitting_shares import gpu_counts, model_key
from skerry_spec.formats import format_cpu, format_gpu, format_range
from skerry_spec.gpus import vendor_of
from skerry_spec.units import format_size

T = TypeVar("T")

NAMES_SHOWN: Final = 8
_ASKERS: Final = list(Asker)
_OWNERS: Final = {Asker.RUN: "the run's ", Asker.SHARE: "the run's ", Asker.FLEET: "the fleet's "}
# The key of the spec, and what its names are names of.
_NAMED: Final[dict[int, tuple[str, str]]] = {
    offers.REJECTION_REASON_BACKEND: ("backends", "backend"),
    offers.REJECTION_REASON_REGION: ("regions", "region"),
    offers.REJECTION_REASON_ZONE: ("availability_zones", "zone"),
    offers.REJECTION_REASON_INSTANCE_TYPE: ("instance_types", "instance type"),
}
_FLOORS: Final[dict[int, str]] = {
    offers.REJECTION_REASON_CPU: f"{fitting.FLOOR.cpu_milli // 1000} CPUs unless `cpu`",
    offers.REJECTION_REASON_MEMORY: f"{fitting.FLOOR.memory_bytes >> 30}GB unless `memory`",
    offers.REJECTION_REASON_DISK: f"a {fitting.FLOOR_DISK_BYTES >> 30}GB disk unless `disk`",
}
_LOOKALIKES: Final = str.maketrans("oi", "01")


def explain_closed(
    table: Table, checks: Sequence[Check], usable: Rows, project: str
) -> Miss | None:
    """The miss, if the cause is that backends are closed to the project. It names none of them."""
    if usable == table.everything:
        return None
    choices = [one.rows for one in checks if one.reason == offers.REJECTION_REASON_BACKEND]
    chosen = reduce(and_, choices, table.everything)
    if passing(table.everything, checks):
        cause = "What fits is only in a backend that is not open"
    elif chosen and not chosen & usable:
        cause = "No backend that it could use is open"
    else:
        return None
    remedy = "The server's operator can add it to the backend's `projects` in config.yml."
    message = f"{cause} to project {project}. {remedy}"
    return Miss(reason=offers.REJECTION_REASON_BACKEND_CLOSED, message=message)


def explain(prices: Prices, checks: Sequence[Check], usable: Rows) -> Miss:
    """No usable row passes all the checks. Hardware is judged before places, and the price last."""
    table = prices.table
    checks = [one._replace(rows=one.rows & usable) for one in checks]
    others = [one.rows for one in checks if one.reason != offers.REJECTION_REASON_BACKEND]
    fits_elsewhere = bool(reduce(and_, others, usable))

    def rank(check: Check) -> tuple[bool, int, int]:
        # Machines of a backend that is ruled out are not near, unless one is all that was asked.
        is_backend = check.reason == offers.REJECTION_REASON_BACKEND
        is_first = is_backend and not (check.asker is Asker.DEFAULT and fits_elsewhere)
        return not is_first, check.reason, _ASKERS.index(check.asker)

    ordered = sorted(checks, key=rank)
    near, blamed, rival = usable, None, None
    for check in ordered:
        if narrower := near & check.rows:
            near = narrower
        elif blamed is None or (blamed.rows and not check.rows):
            blamed = check  # One that nothing at all meets is wrong whatever the others are.
    if blamed is None:
        raise ValueError("an offer fits")
    for check in ordered:
        if check.reason == blamed.reason and check.rows and not check.rows & blamed.rows:
            rival = rival or check
    if not blamed.rows:
        message = _unknown_name(table, blamed, usable) or _near_miss(prices, blamed, near)
    elif rival and Asker.DEFAULT not in (rival.asker, blamed.asker) and _is_clash(rival, blamed):
        message = f"No machine meets both {_phrase(rival)} and {_phrase(blamed)}. Change either."
    else:
        message = _near_miss(prices, blamed, near)
    return Miss(reason=blamed.reason, message=message)


def describe(offer: Offer) -> str:
    market = "spot " if offer.spot else ""
    return f"{market}{offer.instance_type} in {offer.backend} {offer.zone or offer.region}"


def _is_clash(one: Check, other: Check) -> bool:
    return Asker.FLEET in (one.asker, other.asker)


def _near_miss(prices: Prices, check: Check, near: Rows) -> str:
    offer = prices.offer(_nearest(prices, check, near))
    if check.reason == offers.REJECTION_REASON_MAX_PRICE:
        what = f"{offer.gpu_name}:{offer.gpu_count}" if offer.gpu_count else "machine that fits"
        return (
            f"The cheapest {what} is ${offer.price_usd}/h ({describe(offer)}), above "
            f"{_OWNERS.get(check.asker, '')}max_price {check.wanted.max_price_usd}."
        )
    nearest = f"{describe(offer)}, with {_hardware(offer)}, at ${offer.price_usd}/h"
    if check.asker is Asker.DEFAULT and check.reason in _FLOORS:
        return f"A new machine needs {_FLOORS[check.reason]} says less. The nearest is {nearest}."
    if check.asker is Asker.DEFAULT:
        return f"What fits is in a backend that only lists prices: {nearest}."
    if check.asker is Asker.SHARE:
        return (
            f"The fleet's `blocks` would give the run more than {_phrase(check)} allows, as on "
            f"{nearest}. Write a range that is open at the top, or `blocks: shared` in the fleet."
        )
    if check.reason == offers.REJECTION_REASON_BLOCKS:
        return f"No machine that fits has GPUs that divide into `blocks`. The nearest is {nearest}."
    machine = "machine that fits otherwise" if check.rows else "machine"
    return f"No {machine} meets {_phrase(check)}. The nearest is {nearest}."


def _nearest(prices: Prices, check: Check, near: Rows) -> int:
    """For an amount, the cheapest of those that miss it by least. Otherwise the cheapest."""
    table, resources = prices.table, check.wanted.resources
    if check.asker is Asker.DEFAULT or check.reason > offers.REJECTION_REASON_DISK:
        return prices.first(near, 1)[0]
    if check.reason == offers.REJECTION_REASON_GPU:
        names, wanted = set(map(model_key, resources.gpu.name)), resources.gpu
        distances = [
            (
                bool(names) and model_key(one.name) not in names,
                not one.count_,
                _distance(one.memory_gb, wanted.memory.min_gb, wanted.memory.max_gb or np.inf),
                _distance(one.count_, *gpu_counts(wanted)),
                max(0, wanted.total_memory.min_gb - one.count_ * one.memory_gb),
            )
            for one in table.gpus
        ]
        ranks = {distance: rank for rank, distance in enumerate(sorted(set(distances)))}
        off = np.array([ranks[one] for one in distances]).take(table.gpus_of)
    else:
        amounts, (low, high) = {
            offers.REJECTION_REASON_CPU: (
                table.cpu_milli,
                fitting.milli_range(resources.cpu.count),
            ),
            offers.REJECTION_REASON_MEMORY: (
                table.memory_bytes,
                fitting.byte_range(resources.memory),
            ),
            offers.REJECTION_REASON_DISK: (
                table.disk_bytes,
                fitting.byte_range(resources.disk.size),
            ),
        }[check.reason]
        off = np.maximum(0, np.maximum(low - amounts, amounts - high))
    positions = table.positions(near)
    return int(positions[off.take(table.hardware_of.take(positions)).argmin()])


def _distance(amount: float, low: float, high: float) -> float:
    return max(0, low - amount, amount - high)


def _phrase(check: Check) -> str:
    wanted, resources = check.wanted, check.wanted.resources
    if check.reason in _NAMED:
        key, _ = _NAMED[check.reason]
        text = f"{key}: {_some(getattr(wanted, key))}"
    elif check.reason == offers.REJECTION_REASON_SPOT_POLICY:
        text = f"spot_policy: {'spot' if wanted.spot_policy == SPOT_POLICY_SPOT else 'on-demand'}"
    elif check.reason == offers.REJECTION_REASON_GPU:
        text = f"gpu: {format_gpu(resources.gpu)}"
    elif check.reason == offers.REJECTION_REASON_CPU:
        text = f"cpu: {format_cpu(resources.cpu)}"
    elif check.reason == offers.REJECTION_REASON_MEMORY:
        text = f"memory: {format_range(resources.memory)}"
    else:
        text = f"disk: {format_range(resources.disk.size)}"
    is_default = check.reason == offers.REJECTION_REASON_SPOT_POLICY and not wanted.spot_policy
    return f"{_OWNERS.get(check.asker, '')}{'default ' * is_default}`{text}`"


def _hardware(offer: Offer) -> str:
    gpus = f"{offer.gpu_count} x {offer.gpu_name} {format_size(offer.gpu_memory_gb)}, "
    disk = f" and a {format_size(offer.disk_gb)} disk" if offer.disk_gb else ""
    arm = "Arm " * (offer.cpu_arch == CPU_ARCH_ARM)
    cpus = f"{offer.cpus:g} {arm}CPU{'s' * (offer.cpus != 1)}"
    return f"{gpus * bool(offer.gpu_count)}{cpus}, {format_size(offer.memory_gb)} of memory{disk}"


def _unknown_name(table: Table, check: Check, usable: Rows) -> str:
    sites = _present(table, table.sites, table.site_of, usable)
    if check.reason == offers.REJECTION_REASON_GPU:
        noun, names = "GPU", list(check.wanted.resources.gpu.name)
        hardware = _present(table, table.hardware, table.hardware_of, usable)
        known = {one.gpus.name for one in hardware if one.gpus.count_}
        if {model_key(name) for name in names} & {model_key(name) for name in known}:
            return ""
        if any(vendor_of(name) for name in names):
            return f"No backend has a GPU named {_some(names)}. They have {_some(sorted(known))}."
    elif check.reason in _NAMED and check.asker is not Asker.DEFAULT:
        key, noun = _NAMED[check.reason]
        names, known = list(getattr(check.wanted, key)), _known(table, check.reason, usable)
    else:
        return ""
    if not names or {name.lower() for name in names} & {name.lower() for name in known}:
        return ""
    owner = " (in the fleet's spec)" if check.asker is Asker.FLEET else ""
    unknown = f"No {noun} named {_some(names)}{owner} is for rent"
    if check.reason == offers.REJECTION_REASON_REGION:
        zones = {site.zone for site in sites}
        if zone := next((name for name in names if name.lower() in zones), None):
            if check.asker is Asker.SEARCH:
                region = next(site.region for site in sites if site.zone == zone.lower())
                return f"{unknown}; {zone} is a zone of the region {region}."
            return f"{unknown}; {zone} is a zone, so name it in `availability_zones`."
    if meant := _meant(names[0], frozenset(known)):
        return f"{unknown}; did you mean {meant}?"
    return f"{unknown}. The catalogs have {_some(sorted(known)) or 'none'}."


def _known(table: Table, reason: int, usable: Rows) -> set[str]:
    if reason == offers.REJECTION_REASON_INSTANCE_TYPE:
        return set(_present(table, table.instance_types, table.type_of, usable))
    sites = _present(table, table.sites, table.site_of, usable)
    return {getattr(site, _NAMED[reason][1]) for site in sites} - {""}


def _present(table: Table, values: list[T], column: Numbers, usable: Rows) -> list[T]:
    """The values that the column points to in the usable rows."""
    if usable == table.everything:
        return values
    return [values[at] for at in np.unique(column.take(table.positions(usable)))]


@lru_cache(maxsize=32)
def _meant(name: str, known: frozenset[str]) -> str | None:
    spellings = {one.lower().translate(_LOOKALIKES): one for one in sorted(known)}
    close = difflib.get_close_matches(name[:64].lower().translate(_LOOKALIKES), spellings, 1, 0.7)
    return spellings[close[0]] if close else None


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more
