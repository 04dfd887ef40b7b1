"""Gives one spelling to the texts that a file may write in several."""

from skerry.metering.v1.budgets_pb2 import BudgetSpec
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec.cron import zone_named
from skerry_spec.gpu_requests import normalise_names
from skerry_spec.kinds import Spec


def normalise(spec: Spec) -> None:
    spec.name = spec.name.lower()
    if isinstance(spec, BudgetSpec):
        spec.user = spec.user.lower()
        return
    spec.backends[:] = [backend.lower() for backend in spec.backends]
    if spec.resources.gpu.name:
        normalise_names(spec.resources.gpu)
    if isinstance(spec, RunSpec):
        _normalise_run(spec)


def _normalise_run(spec: RunSpec) -> None:
    spec.fleets[:] = [fleet.lower() for fleet in spec.fleets]
    for instance in spec.instances:
        instance.name, instance.fleet = instance.name.lower(), instance.fleet.lower()
    if spec.python == "3.1":  # What a tool that loads and saves YAML makes of 3.10.
        spec.python = "3.10"
    if spec.shell.lower() in ("sh", "bash"):
        spec.shell = spec.shell.lower()
    if spec.schedule.timezone:
        spec.schedule.timezone = zone_named(spec.schedule.timezone) or spec.schedule.timezone
