"""A configuration file as commands read it, and what stands in the way of applying it."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import skerry_spec
from skerry.errors import InputError
from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_cli.identity_files import with_keys
from skerry_spec import Problem
from skerry_spec.text import MAX_FILE_BYTES, decode

if TYPE_CHECKING:
    from skerry_spec import Document, Overrides, Spec

STANDARD_INPUT = "-"


def read_documents(path: str, overrides: "Overrides | None" = None) -> "list[Document]":
    """Raises SpecError with all of the file's problems."""
    if path != STANDARD_INPUT:
        return skerry_spec.read_file(Path(path), os.environ, overrides)
    source = source_name(path)
    text = decode(sys.stdin.buffer.read(MAX_FILE_BYTES + 1), source)
    return skerry_spec.read_text(text, source, os.environ, overrides)


def source_name(path: str) -> str:
    return "<stdin>" if path == STANDARD_INPUT else path


def base_folder(path: str) -> Path:
    """Where the file's relative paths start. A pipe has no folder of its own."""
    is_pipe = path in (STANDARD_INPUT, "/dev/stdin") or not Path(path).is_file()
    return Path() if is_pipe else Path(path).parent


def obstacles(document: "Document", base: Path) -> list[Problem]:
    """Why a valid document cannot be applied: keys that are not acted on, and bad local paths."""
    missing = [document.locate(one.field, one.message) for one in _bad_inputs(document.spec, base)]
    return unapplied(document) + missing


def unapplied(document: "Document") -> list[Problem]:
    problems = skerry_spec.check_applicable(document.spec)
    return [document.locate(each.field, each.message) for each in problems]


def _bad_inputs(spec: "Spec", base: Path) -> list[Problem]:
    try:
        if isinstance(spec, FleetSpec):
            with_keys(spec, base)
        elif isinstance(spec, RunSpec) and (spec.files or spec.repos):
            from skerry.inputs import check_inputs

            check_inputs(spec, base)
    except InputError as error:
        return [Problem(error.field, error.message)]
    return []
