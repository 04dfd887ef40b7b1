"""A run: which keys its type has, and what each of them may hold."""

import re
from typing import Final

from skerry.runs.v1 import spec_pb2 as runs
from skerry_spec.keys import key_of, listing
from skerry_spec.kinds import KEYS_BY_RUN_TYPE, wrong_type
from skerry_spec.problems import quote
from skerry_spec.scalars import word_of
from skerry_spec.validation import rules
from skerry_spec.validation.containers import CONTAINER_CHECKS, image_conflicts
from skerry_spec.validation.env import env_violations
from skerry_spec.validation.inputs import INPUT_CHECKS
from skerry_spec.validation.placement import PLACEMENT_CHECKS
from skerry_spec.validation.rules import Check, Quantity, Violations
from skerry_spec.validation.schedules import schedule_violations
from skerry_spec.validation.services import SERVICE_CHECKS, service_violations


def run_violations(spec: runs.RunSpec) -> Violations:
    if not spec.type:
        yield "type", f"is missing; add {listing(f'type: {word}' for word in KEYS_BY_RUN_TYPE)}"
    kind = word_of(runs.RunType, spec.type)
    for field, value in spec.ListFields():
        key = key_of(field)
        if kind and key not in KEYS_BY_RUN_TYPE[kind]:
            yield key, wrong_type(key, kind)
        elif check := _CHECKS.get(key):
            yield from check(key, value)
    yield from image_conflicts(spec)
    has_program = spec.commands or spec.image or spec.entrypoint or spec.init
    if kind in ("task", "service") and not has_program:
        remedy = "add one, such as `commands: [echo hello]`, or an `image` that has its own"
        yield "commands", f"a {kind} needs a command; {remedy}"
    if kind == "service" and not spec.ports:
        yield from service_violations(spec)
    if kind == "dev-environment" and spec.version:
        yield from _ide_version(spec)


def _ide_version(spec: runs.RunSpec) -> Violations:
    if not spec.ide:
        yield "ide", "is missing, and `version` is the editor's; add one, such as `ide: vscode`"
    elif not re.fullmatch(r"\w[\w.@+-]{0,127}", spec.version, re.ASCII):
        yield "version", f"{quote(spec.version)} is not a version; write one such as `1.96.2`"
    elif spec.ide == runs.IDE_WINDSURF and not re.fullmatch(r"[^@]+@[0-9a-f]+", spec.version):
        yield "version", f"{quote(spec.version)} names no commit; write `version@commit`"


def _utilization_policy(path: str, policy: runs.UtilizationPolicy) -> Violations:
    yield from rules.required(path, policy, min_gpu_utilization="10", time_window="1h")
    checks = {"min_gpu_utilization": Quantity(0, 100).number, "time_window": rules.duration(300)}
    yield from rules.fields(path, policy, checks)


def _metrics(path: str, metrics: runs.Metrics) -> Violations:
    yield from rules.required(path, metrics, port="9100")
    yield from rules.fields(path, metrics, {"port": rules.port, "path": rules.url_path})


_CHECKS: Final[dict[str, Check]] = {
    "name": rules.name,
    "commands": rules.each(rules.command),
    "init": rules.each(rules.command),
    "env": env_violations,
    "working_dir": rules.absolute_path,
    "max_duration": rules.time_limit,
    "stop_duration": rules.duration(off=True),
    "inactivity_duration": rules.time_limit,
    "max_cost": rules.money_limit,
    "schedule": schedule_violations,
    "utilization_policy": _utilization_policy,
    "metrics": _metrics,
    **INPUT_CHECKS,
    **CONTAINER_CHECKS,
    **PLACEMENT_CHECKS,
    **SERVICE_CHECKS,
}
