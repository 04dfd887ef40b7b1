"""What the command line changes in a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

from skerry.common.v1.resources_pb2 import Gpu
from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec.gpu_requests import parse_gpu
from skerry_spec.places import Places
from skerry_spec.problems import Problem, Report, SpecError, key_path
from skerry_spec.validation.env import ENV_NAME
from skerry_spec.variables import inherited_value

ARGS_FLAG: Final = "-- ARGS"
_NOT_UTF8: Final = "is not UTF-8; encode it, as base64 for one"


@dataclass(frozen=True)
class Overrides:
    """The texts of `--name`, `--gpu`, each `-e` and the arguments after `--`."""

    name: str | None = None
    gpu: str | None = None
    env: Sequence[str] = field(default=(), repr=False)
    args: Sequence[str] = ()


class Flags:
    """Overrides, parsed once for all the documents of a file."""

    def __init__(
        self, overrides: Overrides, environ: Mapping[str, str] | None, report: Report
    ) -> None:
        self._report = report
        self.name = self._name(overrides.name)
        self.gpu = self._gpu(overrides.gpu)
        self.args = [arg for arg in overrides.args if self._is_text(ARGS_FLAG, arg)]
        self.env: dict[str, str] = {}
        self.inherited: set[str] = set()
        for entry in overrides.env:
            self._variable(entry, environ)

    def apply(self, spec: RunSpec | FleetSpec, places: Places) -> None:
        if self.name is not None:
            spec.name, places.flags["name"] = self.name, "--name"
        if self.gpu is not None:
            if not spec.HasField("resources"):
                places.flags["resources"] = "--gpu"
            spec.resources.gpu.CopyFrom(self.gpu)
            places.flags["resources.gpu"] = "--gpu"
        if self.env and not spec.env:
            places.flags["env"] = "-e"
        for name, value in self.env.items():
            spec.env[name] = value
            places.flags[key_path("env", name)] = f"-e {key_path('', name)}"

    def _name(self, text: str | None) -> str | None:
        if text == "":
            self._report.include(Problem("--name", "is empty; give a name, or leave the flag out"))
        return text if text and self._is_text("--name", text) else None

    def _gpu(self, text: str | None) -> Gpu | None:
        try:
            return parse_gpu(text) if text is not None and self._is_text("--gpu", text) else None
        except SpecError as error:
            for problem in error.problems:
                self._report.include(Problem("--gpu", problem.message))
            return None

    def _variable(self, entry: str, environ: Mapping[str, str] | None) -> None:
        name, equals, value = entry.partition("=")
        if not ENV_NAME.fullmatch(name):
            # Not quoted: a value given without its name would be shown.
            remedy = "a name has ASCII letters, digits and underscores, and no digit first"
            self._report.include(Problem("-e", f"expected `NAME=value` or `NAME`; {remedy}"))
            return
        flag = f"-e {key_path('', name)}"
        self.env[name] = ""
        self.inherited.discard(name)
        if not equals:
            self.inherited.add(name)
            try:
                self.env[name] = inherited_value(name, environ)
            except ValueError as error:
                self._report.include(Problem(flag, str(error)))
        elif self._is_text(flag, value):
            self.env[name] = value

    def _is_text(self, flag: str, text: str) -> bool:
        try:
            text.encode()
        except UnicodeEncodeError:
            self._report.include(Problem(flag, _NOT_UTF8))
            return False
        return True
