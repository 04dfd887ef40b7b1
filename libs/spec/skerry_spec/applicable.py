"""What `validate` accepts but this version of Skerry cannot run, so that `apply` refuses it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.runs.v1 import spec_pb2 as runs
from skerry_spec.keys import key_of
from skerry_spec.kinds import Spec
from skerry_spec.problems import Problem
from skerry_spec.references import secret_names


def always(value: Any) -> bool:
    return True


_ACTED_ON: Final = """
    type name commands env working_dir resources max_duration stop_duration files repos image
    registry_auth python nvcc entrypoint shell user privileged volumes ports fleets instances ide
    version init inactivity_duration placement blocks runtime ssh_config price backends regions
    availability_zones instance_types spot_policy max_price creation_policy idle_duration priority
    tags port model replicas scaling probes rollout auth strip_prefix rate_limits nodes retry
    schedule startup_order stop_criteria utilization_policy metrics max_cost limit period action
"""

# The keys of runs and fleets that are applied, each with a test of its value. A key that is not
# acted on is here only for the values that ask for nothing.
APPLIED: Final[Mapping[str, Callable[[Any], bool]]] = {
    **dict.fromkeys(_ACTED_ON.split(), always),
    "single_branch": lambda single: not single,
}


def check_applicable(spec: Spec) -> list[Problem]:
    """Why a valid spec cannot be applied. Empty if it can."""
    if not isinstance(spec, runs.RunSpec) and (fields := secret_names(spec)):
        message = "a fleet cannot refer to a secret; put the variable in a run's `env`"
        return [Problem(field, message) for field in fields.values()]
    if isinstance(spec, FleetSpec) and spec.HasField("retry"):
        return [
            Problem("retry", "a fleet always replaces machines up to its minimum; remove `retry`")
        ]
    if isinstance(spec, runs.RunSpec) and spec.HasField("port") and spec.HasField("schedule"):
        remedy = "remove `schedule`, and use `replicas: 0..1` to have it sleep when unused"
        return [Problem("schedule", f"a service has no end after which to start again; {remedy}")]
    return list(_unapplied(spec))


def _unapplied(spec: Spec) -> Iterator[Problem]:
    for field, value in spec.ListFields():
        key = key_of(field)
        if key not in APPLIED or not APPLIED[key](value):
            yield Problem(
                key, f"this version of Skerry validates `{key}` but cannot apply it; remove it"
            )
