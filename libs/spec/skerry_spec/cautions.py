"""What is valid in a file, but may not mean what its writer thinks."""

import posixpath
import re
from collections.abc import Iterator, Set
from typing import Final

from skerry.metering.v1.budgets_pb2 import BudgetSpec
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec.cron import cron_fields
from skerry_spec.inputs import destination
from skerry_spec.kinds import Spec
from skerry_spec.problems import key_path
from skerry_spec.references import OPENING
from skerry_spec.variables import GPU_VARIABLES, OWN_VARIABLES

_SHELL_REFERENCE: Final = re.compile(r"(?<!\$)\$(?:[A-Za-z_(]|\{(?!\{))")
_NEAR_REFERENCE: Final = re.compile(r"(?<!\$)\{\{\s*\w+\.|\$\{\s*secrets\.")
_USUAL_MOST_GPUS: Final = 16
_MEMORY_PATHS: Final = {
    f"resources.{key}{end}" for key in ("memory", "shm_size", "gpu.memory") for end in ("", ".min")
}
_LIKELY_MEGABYTES: Final = 1024

Cautions = Iterator[tuple[str, str]]  # Each is a field's path and a message.


def cautions(spec: Spec, inherited: Set[str]) -> Cautions:
    """`inherited` names the env values that were copied from the environment, not written."""
    if isinstance(spec, BudgetSpec):
        return
    for name in sorted(spec.env.keys() - inherited):
        yield from _lookalike(key_path("env", name), spec.env[name])
    for name in sorted(OWN_VARIABLES.intersection(spec.env)):
        yield key_path("env", name), "Skerry sets this variable itself, over this value; rename it"
    for name in sorted(GPU_VARIABLES.intersection(spec.env)):
        remedy = "ask for GPUs with `resources.gpu`, or `export` it in `commands`"
        yield (
            key_path("env", name),
            f"Skerry sets this to the job's GPUs, over this value; {remedy}",
        )
    gpu = spec.resources.gpu
    if gpu.count.min > _USUAL_MOST_GPUS and not gpu.HasField("memory"):
        remedy = f"for the memory of each, write `{gpu.count.min}GB`"
        yield "resources.gpu.count", f"this asks for {gpu.count.min} GPUs on one host; {remedy}"
    if isinstance(spec, RunSpec):
        yield from _weekdays(spec)
        yield from _shared_destinations(spec)
        for path, text in _plain_texts(spec):
            if OPENING in text:
                yield path, "`${{ … }}` is not expanded in this field; write the value itself"


def unitless_memory(path: str, written: object) -> str | None:
    """A warning for a size of memory that was probably meant in MB."""
    if path not in _MEMORY_PATHS or not isinstance(written, str):
        return None
    found = re.fullmatch(r"([0-9]{4,7})(?:\.\.[0-9]*)?", written)
    if not found or int(found[1]) < _LIKELY_MEGABYTES:
        return None
    size = f"{int(found[1]) / 1024:.4g}TB"
    return f"a bare number is GB, so this asks for {size}; did you mean `{found[1]}MB`?"


def _shared_destinations(spec: RunSpec) -> Cautions:
    first: dict[str, int] = {}
    for index, entry in enumerate(spec.files):
        place = destination(spec, entry)
        if place == "." or place.endswith("/"):
            name = posixpath.basename(entry.local_path.rstrip("/"))
            place = posixpath.normpath(posixpath.join(place, name))
        if (earlier := first.setdefault(place, index)) != index:
            yield (
                f"files[{index}]",
                f"has the same destination as `files[{earlier}]`, so a file replaces that one; "
                "give another path, or end a folder's with `/`",
            )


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
