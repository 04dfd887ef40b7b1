"""What a changed spec means for an active service."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_runs.model import Rollout, Service
from skerry_runs.scaling import bounds
from skerry_spec import redact
from skerry_spec.keys import fields_by_key
from skerry_spec.printing import one_line_values

# No replica is replaced for these, and a rollback leaves them as they are.
IN_PLACE: Final = frozenset(
    {
        "replicas",
        "scaling",
        "rollout",
        "auth",
        "rate_limits",
        "strip_prefix",
        "priority",
        "tags",
        "retry",
        "max_cost",
    }
)
_VALUE_LENGTH: Final = 200
_FIELDS: Final = {key: field.name for key, field in fields_by_key(RunSpec.DESCRIPTOR).items()}


def changed_keys(old: RunSpec, new: RunSpec) -> list[str]:
    return [key for key in _FIELDS if _only(old, {key}) != _only(new, {key})]


def needs_rollout(keys: list[str]) -> bool:
    return not IN_PLACE.issuperset(keys)


def with_settings_of(present: RunSpec, earlier: RunSpec) -> RunSpec:
    spec = _only(earlier, _FIELDS.keys() - IN_PLACE)
    spec.MergeFrom(_only(present, set(IN_PLACE)))
    return spec


def differences(old: RunSpec, new: RunSpec) -> Iterator[str]:
    """A line for each key that differs. No secret value is in them."""
    before, after = one_line_values(redact(old)), one_line_values(redact(new))
    for key in changed_keys(old, new):
        if key == "env":
            names = sorted({*old.env, *new.env})
            changed = [name for name in names if old.env.get(name) != new.env.get(name)]
            yield f"env: {_short(', '.join(changed))}"
        elif before.get(key) == after.get(key):
            yield f"{key}: its content has changed"
        else:
            yield f"{key}: {_short(before.get(key, 'unset'))} -> {_short(after.get(key, 'unset'))}"


def with_spec(service: Service, spec: RunSpec) -> Service:
    """The route is sent again, which has the gateway say the load again."""
    least, most = bounds(spec)
    return replace(
        service,
        desired=min(most, max(least, service.desired)),
        scaling_metric=spec.scaling.metric,
        scaling_target=spec.scaling.target,
        # Until a load is known, a service that begins to scale keeps what it has.
        demand=service.demand if service.scaling_target else service.desired,
        has_model=spec.HasField("model"),
        route_digest=b"",
        rules_digest=b"",
    )


def with_rollout(service: Service, leaving: int, rollback_cause: str = "") -> Service:
    has_worked = service.proven_time is not None and not rollback_cause
    return replace(
        service,
        fallback_revision=leaving if has_worked else service.fallback_revision,
        rollout=Rollout.ROLLING,
        best_count=0,
        updated_count=0,
        awaited_since=None,
        proven_time=None,
        rollback_cause=rollback_cause,
    )


def _only(spec: RunSpec, keys: set[str]) -> RunSpec:
    names = {_FIELDS[key] for key in keys}
    return RunSpec(**{one.name: value for one, value in spec.ListFields() if one.name in names})


def _short(text: str) -> str:
    return text if len(text) <= _VALUE_LENGTH else f"{text[:_VALUE_LENGTH]}..."
