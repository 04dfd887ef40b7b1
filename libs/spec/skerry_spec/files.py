"""Configuration files to validated specs."""

from collections.abc import Mapping
from pathlib import Path

import yaml

from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec.dstack import UNSUPPORTED_TYPES
from skerry_spec.nodes import compose_into, line_of
from skerry_spec.problems import Report
from skerry_spec.reader import DocumentReader
from skerry_spec.scalars import enum_word
from skerry_spec.text import load
from skerry_spec.validation import violations


def read_file(path: Path, environ: Mapping[str, str]) -> list[RunSpec]:
    """The spec of each document in a file. Raises SpecError with all of the file's problems."""
    return read_specs(load(path), str(path), environ)


def read_specs(text: str, source: str, environ: Mapping[str, str] | None) -> list[RunSpec]:
    """The spec of each document in `text`, which messages call `source`.

    A bare name in `env` is copied from `environ`, and is refused when that is None.
    """
    report = Report(source)
    documents = compose_into(report, text)
    if not documents:
        report.abort("", "the file is empty; a task needs `type: task` and `commands`", 1)
    specs = [_run_spec(document, report, environ) for document in documents]
    report.raise_if_any()
    return specs


def _run_spec(document: yaml.Node, report: Report, environ: Mapping[str, str] | None) -> RunSpec:
    spec = RunSpec()
    # Judging another type's keys as a task's would only bury the one problem that matters.
    if not _refuse_unsupported_type(document, report):
        reader = DocumentReader(spec, report, environ)
        reader.read(document)
        spec.name = spec.name.lower()
        for field, message in violations(spec):
            reader.locate(field, message)
    return spec


def _refuse_unsupported_type(document: yaml.Node, report: Report) -> bool:
    for key, value in document.value if isinstance(document, yaml.MappingNode) else ():
        if key.value == "type" and isinstance(value, yaml.ScalarNode):
            word = enum_word(value.value)
            if word in UNSUPPORTED_TYPES:
                message = f"Skerry does not support dstack's type `{word}`; use `task`"
                report.add("type", message, line_of(key))
                return True
    return False
