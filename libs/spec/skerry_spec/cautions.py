"""What is valid in a file, but may not mean what its writer thinks."""

import re
from collections.abc import Iterator, Set
from typing import Final

from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec.cron import cron_fields
from skerry_spec.kinds import Spec
from skerry_spec.problems import key_path
from skerry_spec.references import OPENING

_SHELL_REFERENCE: Final = re.compile(r"(?<!\$)\$(?:[A-Za-z_(]|\{(?!\{))")
_NEAR_REFERENCE: Final = re.compile(r"(?<!\$)\{\{\s*\w+\.|\$\{\s*secrets\.")
_USUAL_MOST_GPUS: Final = 16

Cautions = Iterator[tuple[str, str]]  # Each is a field's path and a message.


def cautions(spec: Spec, inherited: Set[str]) -> Cautions:
    """`inherited` names the env values that were copied from the environment, not written."""
    for name in sorted(spec.env.keys() - inherited):
        yield from _lookalike(key_path("env", name), spec.env[name])
    gpu = spec.resources.gpu
    if gpu.count.min > _USUAL_MOST_GPUS and not gpu.HasField("memory"):
        remedy = f"for the memory of each, write `{gpu.count.min}GB`"
        yield "resources.gpu.count", f"this asks for {gpu.count.min} GPUs on one host; {remedy}"
    if isinstance(spec, RunSpec):
        yield from _weekdays(spec)
        for path, text in _plain_texts(spec):
            if OPENING in text:
                yield path, "`${{ … }}` is not expanded in this field; write the value itself"


def _lookalike(path: str, value: str) -> Cautions:
    if _NEAR_REFERENCE.search(value):
        remedy = "a secret is written `${{ secrets.NAME }}`"
    elif _SHELL_REFERENCE.search(value):
        remedy = "to have the shell expand it, `export` it in `commands`"
    else:
        return
    yield path, f"the value looks like a reference, but arrives as typed; {remedy}"


def _weekdays(spec: RunSpec) -> Cautions:
    for index, line in enumerate(spec.schedule.cron):
        if any(character.isdigit() for field in cron_fields(line)[4:] for character in field):
            yield (
                f"schedule.cron[{index}]",
                "weekday 0 is Sunday here, as in cron, but Monday in dstack; "
                "write names such as `mon-fri` to leave no doubt",
            )


def _plain_texts(spec: RunSpec) -> Iterator[tuple[str, str]]:
    yield "working_dir", spec.working_dir
    yield "entrypoint", spec.entrypoint
    yield "model.name", spec.model.name
    for key in ("files", "repos", "volumes"):
        for index, entry in enumerate(getattr(spec, key)):
            yield f"{key}[{index}]", " ".join(str(value) for _, value in entry.ListFields())
