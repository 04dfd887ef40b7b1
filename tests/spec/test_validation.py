"""Typed specs, as they arrive over gRPC."""

import math

import pytest

from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec import SpecError, validate
from skerry_spec.problems import MAX_PROBLEMS
from tests.spec.samples import FULL_SPEC

ENV_LIMIT = 128 * 1024


def task(**fields) -> RunSpec:
    return RunSpec(**{"type": "RUN_TYPE_TASK", "commands": ["true"], **fields})


def problems_of(spec: RunSpec):
    with pytest.raises(SpecError) as raised:
        validate(spec)
    return raised.value.problems


@pytest.mark.parametrize(
    "spec",
    [
        FULL_SPEC,
        task(),
        task(name="a" * 41),
        task(env={"_a1": "", "A": "x" * (ENV_LIMIT - len("A=") - 1)}),
        task(resources={"cpu": {"count": {"max": 0.001}}, "memory": {"min_gb": 1 / 1024}}),
        task(max_duration={"seconds": -1}, stop_duration={"seconds": -1}),
        task(max_duration={"nanos": 1}, stop_duration={}),
    ],
)
def test_a_valid_spec_passes_unchanged(spec):
    before = spec.SerializeToString(deterministic=True)
    validate(spec)
    assert spec.SerializeToString(deterministic=True) == before


@pytest.mark.parametrize(
    ("spec", "field", "phrase"),
    [
        (task(type=0), "type", "missing"),
        (task(type=99), "type", "99 is not a known value"),
        *((task(name=n), "name", "valid name") for n in ("a", "Ab", "1a", "a" * 42, "ab\n", "éa")),
        (task(commands=[]), "commands", "needs a command"),
        (task(commands=["a", " \n"]), "commands[1]", "blank"),
        (task(commands=["a\0"]), "commands[0]", "NUL"),
        (task(commands=["a" * (1 << 20)]), "", "1 MiB"),
        (task(env={"A": "\0"}), "env.A", "NUL"),
        (task(env={"É": ""}), "env.É", "variable name"),
        (task(env={"A\n": ""}), "env.A\\n", "variable name"),
        (task(env={"A=secret": ""}), "env.A=...", "variable name"),
        (task(env={"A": "é" * (ENV_LIMIT // 2 - 1)}), "env.A", "128 KiB"),
        (task(working_dir="src"), "working_dir", "absolute"),
        (task(working_dir="/" * 4096), "working_dir", "4095 bytes"),
        (task(resources={"cpu": {"arch": 7}}), "resources.cpu.arch", "not a known value"),
        (task(resources={"cpu": {"count": {"min": math.nan}}}), "resources.cpu.count", "finite"),
        (task(resources={"cpu": {"count": {"min": 0}}}), "resources.cpu.count", "at least"),
        (task(resources={"cpu": {"count": {"max": 1e300}}}), "resources.cpu.count", "at most"),
        (task(resources={"memory": {"max_gb": math.inf}}), "resources.memory", "finite"),
        (task(resources={"memory": {"min_gb": -1}}), "resources.memory", "at least 1MB"),
        (task(resources={"memory": {"max_gb": 1, "min_gb": 2}}), "resources.memory", "above"),
        (task(max_duration={}), "max_duration", "at once"),
        (task(max_duration={"seconds": -2}), "max_duration", "negative"),
        (task(max_duration={"seconds": -1, "nanos": -1}), "max_duration", "negative"),
        (task(stop_duration={"seconds": 1, "nanos": -1}), "stop_duration", "negative"),
        (task(stop_duration={"nanos": 10**9}), "stop_duration", "not a valid duration"),
        (task(stop_duration={"seconds": 2**63 - 1}), "stop_duration", "at most"),
    ],
)
def test_an_invalid_spec_names_the_field(spec, field, phrase):
    (problem,) = problems_of(spec)
    assert (problem.field, problem.source, problem.line) == (field, "", None)
    assert phrase in problem.message


def test_a_field_from_a_newer_client_is_refused_rather_than_ignored():
    spec = task()
    spec.resources.MergeFromString(b"\xf8\x07\x01")  # Field 127.
    (problem,) = problems_of(spec)
    assert problem.field == "resources"
    assert "does not know" in problem.message


def test_all_problems_come_at_once_up_to_a_bound():
    assert [p.field for p in problems_of(task(name="!", commands=[]))] == ["name", "commands"]
    assert len(problems_of(task(commands=[""] * 100_000))) == MAX_PROBLEMS + 1
