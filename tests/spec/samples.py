"""Files to read, and shortcuts for reading them."""

import pytest

from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec import Problem, SpecError, read_specs

TASK = "type: task\ncommands: [echo hi]\n"

FULL = """\
type: task
name: train
commands:
  - echo "état: prêt"
  - |
    for i in 1 2; do
      echo $i
    done
env:
  - RATE=1.10
  - GREETING=héllo 世界 🙂
working_dir: /srv/données
resources:
  cpu: arm:2..8
  memory: 512..1024MB
max_duration: 1h30m
stop_duration: 30
"""

FULL_SPEC = RunSpec(
    type="RUN_TYPE_TASK",
    name="train",
    commands=['echo "état: prêt"', "for i in 1 2; do\n  echo $i\ndone\n"],
    env={"RATE": "1.10", "GREETING": "héllo 世界 🙂"},
    working_dir="/srv/données",
    resources={
        "cpu": {"arch": "CPU_ARCH_ARM", "count": {"min": 2, "max": 8}},
        "memory": {"min_gb": 0.5, "max_gb": 1},
    },
    max_duration={"seconds": 5400},
    stop_duration={"seconds": 30},
)


def spec_of(text: str, environ: dict[str, str] | None = None) -> RunSpec:
    (spec,) = read_specs(text, "t.yml", environ)
    return spec


def problems_of(text: str, environ: dict[str, str] | None = None) -> tuple[Problem, ...]:
    with pytest.raises(SpecError) as raised:
        read_specs(text, "t.yml", environ)
    return raised.value.problems


def problem_of(text: str, environ: dict[str, str] | None = None) -> Problem:
    (problem,) = problems_of(text, environ)
    return problem
