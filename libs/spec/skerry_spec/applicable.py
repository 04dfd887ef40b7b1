"""What `validate` accepts but this version of Skerry cannot run, so that `apply` refuses it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

from skerry.common.v1.policies_pb2 import SPOT_POLICY_SPOT
from skerry.runs.v1 import spec_pb2 as runs
from skerry_spec.inputs import stated_path, stays_in_job_folder
from skerry_spec.keys import key_of
from skerry_spec.kinds import Spec
from skerry_spec.problems import Problem, quote
from skerry_spec.scalars import word_of


def _any(value: Any) -> bool:
    return True


# The fields that are applied, each with a test of its value. A field that is not acted on is here
# only for the values that ask for nothing.
_APPLIED: Final[Mapping[str, Callable[[Any], bool]]] = {
    "type": _any,
    "name": _any,
    "commands": _any,
    "env": _any,
    "working_dir": _any,
    "resources": _any,
    "resources.cpu": _any,
    "resources.memory": _any,
    "max_duration": _any,
    "stop_duration": _any,
    "files": _any,
    "repos": _any,
    "resources.gpu": lambda gpu: gpu.count.HasField("min") and not gpu.count.min,
    "nodes": lambda count: count == 1,
    "shell": lambda shell: shell == "bash",
    "single_branch": lambda single: not single,
    "spot_policy": lambda policy: policy != SPOT_POLICY_SPOT,
    "creation_policy": lambda policy: policy == runs.CREATION_POLICY_REUSE_OR_CREATE,
    "startup_order": lambda order: order == runs.STARTUP_ORDER_ANY,
    "stop_criteria": lambda criteria: criteria == runs.STOP_CRITERIA_ALL_DONE,
}


def check_applicable(spec: Spec) -> list[Problem]:
    """Why a valid spec cannot be applied. Empty if it can."""
    if not isinstance(spec, runs.RunSpec) or spec.type != runs.RUN_TYPE_TASK:
        kind = word_of(runs.RunType, spec.type) if isinstance(spec, runs.RunSpec) else "fleet"
        message = f"this version of Skerry validates `type: {kind}` but applies only `type: task`"
        return [Problem("type", f"{message}; check the file with `skerry validate`")]
    return [*_fields("", spec), *_fields("resources.", spec.resources), *_inputs(spec)]


def _fields(prefix: str, message: Any) -> Iterator[Problem]:
    for field, value in message.ListFields():
        key = key_of(field)
        accepts = _APPLIED.get(prefix + key)
        if accepts is None or not accepts(value):
            text = f"this version of Skerry validates `{key}` but cannot apply it; remove it"
            yield Problem(prefix + key, text)


def _inputs(spec: runs.RunSpec) -> Iterator[Problem]:
    for key in ("files", "repos"):
        for index, entry in enumerate(getattr(spec, key)):
            if not stays_in_job_folder(spec, entry):
                yield Problem(
                    f"{key}[{index}]",
                    f"{quote(stated_path(entry))} is outside the job's folder, and a job that is a "
                    "plain process gets its inputs only there; give a relative `path`, as in "
                    "`source:data`, or one below `working_dir`",
                )
