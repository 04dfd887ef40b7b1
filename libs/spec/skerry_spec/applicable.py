"""What `validate` accepts but this version of Skerry cannot run, so that `apply` refuses it."""

from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.runs.v1 import spec_pb2 as runs
from skerry_spec.kinds import Spec
from skerry_spec.problems import Problem
from skerry_spec.references import secret_names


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
    if isinstance(spec, runs.RunSpec) and spec.single_branch:
        return [
            Problem("single_branch", "Skerry always clones every branch; remove `single_branch`")
        ]
    return []
