"""Files to read, and shortcuts for reading them."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec import Problem, SpecError, read_text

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
    (document,) = read_text(text, "t.yml", environ)
    return document.spec


def problems_of(text: str, environ: dict[str, str] | None = None) -> tuple[Problem, ...]:
    with pytest.raises(SpecError) as raised:
        read_text(text, "t.yml", environ)
    return raised.value.problems


def problem_of(text: str, environ: dict[str, str] | None = None) -> Problem:
    (problem,) = problems_of(text, environ)
    return problem


FILES = Path(__file__).parent / "files"
SERVICE = "type: service\ncommands: [serve]\nport: 80\n"
DEV = "type: dev-environment\n"
CLOUD_FLEET = "type: fleet\nnodes: 1\n"
SSH_FLEET = "type: fleet\nssh_config:\n  user: me\n  identity_file: key\n"


def private_key(body: str) -> str:
    """Text in the shape of a key file."""
    label = "OPENSSH PRIVATE KEY"
    return f"-----BEGIN {label}-----\n{body}\n-----END {label}-----\n"


def warning_of(text: str, environ: dict[str, str] | None = None) -> Problem:
    (document,) = read_text(text, "t.yml", environ)
    (warning,) = document.warnings
    return warning


def seeded(examples: int) -> settings:
    return settings(
        derandomize=True,
        max_examples=examples,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
