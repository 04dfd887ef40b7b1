"""The kinds of document, and the top-level keys that belong to each."""

from collections.abc import Mapping
from typing import Final, TypeAlias

from skerry.fleets.v1.spec_pb2 import FLEET_TYPE_FLEET, FleetSpec
from skerry.metering.v1.budgets_pb2 import BUDGET_TYPE_BUDGET, BudgetSpec
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec.keys import fields_by_key

Spec: TypeAlias = RunSpec | FleetSpec | BudgetSpec

_SERVICE_KEYS: Final = "port model replicas scaling probes rollout auth strip_prefix rate_limits"
_OWN_KEYS: Final = {
    "task": {"commands", "entrypoint", "ports", "nodes"},
    "service": {"commands", "entrypoint", *_SERVICE_KEYS.split()},
    "dev-environment": {"ports", "ide", "version", "init", "inactivity_duration"},
}
_SHARED_KEYS: Final = set(fields_by_key(RunSpec.DESCRIPTOR)).difference(*_OWN_KEYS.values())

# By the `type` of a run as a file spells it.
KEYS_BY_RUN_TYPE: Final[Mapping[str, frozenset[str]]] = {
    word: frozenset(_SHARED_KEYS | own) for word, own in _OWN_KEYS.items()
}
KEYS_BY_TYPE: Final[Mapping[str, frozenset[str]]] = {
    **KEYS_BY_RUN_TYPE,
    "fleet": frozenset(fields_by_key(FleetSpec.DESCRIPTOR)),
    "budget": frozenset(fields_by_key(BudgetSpec.DESCRIPTOR)),
}

# A fleet has the keys of one of these, and those that are in neither.
SSH_FLEET_KEYS: Final = frozenset({"ssh_config", "env", "price"})
CLOUD_FLEET_KEYS: Final = frozenset(
    {"nodes", "resources", "idle_duration", "spot_policy", "max_price", "retry", "tags"}
    | {"backends", "regions", "availability_zones", "instance_types"}
)

_COUNTERPARTS: Final = {"commands": "init", "init": "commands", "port": "ports", "ports": "port"}


def blank(kind: str | None) -> Spec:
    """The message that a document of this `type` is read into."""
    if kind == "budget":
        return BudgetSpec(type=BUDGET_TYPE_BUDGET)
    return FleetSpec(type=FLEET_TYPE_FLEET) if kind == "fleet" else RunSpec()


def noun_of(spec: Spec) -> str:
    return spec.DESCRIPTOR.name.removesuffix("Spec").lower()


def wrong_type(key: str, kind: str) -> str:
    """The message for a key that another `type` than `kind` has."""
    owners = " or ".join(f"`type: {word}`" for word, keys in KEYS_BY_TYPE.items() if key in keys)
    counterpart = "replicas" if key == "nodes" else _COUNTERPARTS.get(key)
    remedy = f"did you mean `{counterpart}`?" if counterpart in KEYS_BY_TYPE[kind] else "remove it"
    return f"`{key}` is for {owners}, not `{kind}`; {remedy}"
