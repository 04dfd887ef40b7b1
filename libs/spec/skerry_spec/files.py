"""Configuration files to validated specs."""

from collections.abc import Mapping
from pathlib import Path

import yaml

from skerry.metering.v1.budgets_pb2 import BudgetSpec
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec.cautions import cautions
from skerry_spec.documents import Document
from skerry_spec.dstack import REFUSED_TYPES
from skerry_spec.expansion import Expansion
from skerry_spec.keys import closest, listing
from skerry_spec.kinds import KEYS_BY_TYPE, Spec, blank, noun_of
from skerry_spec.nodes import compose_into, is_null, line_of
from skerry_spec.overrides import ARGS_FLAG, Flags, Overrides
from skerry_spec.problems import MAX_PROBLEMS, Problem, Report, quote
from skerry_spec.reader import DocumentReader
from skerry_spec.scalars import enum_word
from skerry_spec.spellings import normalise
from skerry_spec.text import load
from skerry_spec.validation import violations


def read_file(
    path: Path, environ: Mapping[str, str], overrides: Overrides | None = None
) -> list[Document]:
    """Each document in a file. Raises SpecError with all of the file's problems."""
    return read_text(load(path), str(path), environ, overrides)


def read_text(
    text: str, source: str, environ: Mapping[str, str] | None, overrides: Overrides | None = None
) -> list[Document]:
    """Each document in `text`, which messages call `source`.

    A bare name in `env` is copied from `environ`, and is refused when that is None. `overrides`
    change every run, and change fleets only in a file that has no run.
    """
    report = Report(source)
    nodes = compose_into(report, text)
    if not nodes:
        report.abort("", "the file is empty; a task needs `type: task` and `commands`", 1)
    flags = Flags(overrides or Overrides(), environ, report)
    if flags.name is not None and len(nodes) > 1:
        message = f"the file has {len(nodes)} documents; give each its own `name` there"
        report.include(Problem("--name", message))
    expansion = Expansion(flags.args)

    kinds = [_kind(node, report) for node in nodes]
    only_fleets = set(kinds) - {"budget"} == {"fleet"}
    if set(kinds) == {"budget"} and (flags.name or flags.gpu or flags.env):
        report.include(
            Problem("", "`--name`, `--gpu` and `-e` do not change a budget; edit its file")
        )
    documents = []
    for node, kind in zip(nodes, kinds, strict=True):
        # Judging another type's keys as a task's would only bury the one problem that matters.
        if kind not in REFUSED_TYPES:
            spec = blank(kind)
            reader = DocumentReader(spec, report, environ, kind, flags.env)
            reader.read(node)
            inherited = reader.inherited
            if not isinstance(spec, BudgetSpec) and (only_fleets or kind != "fleet"):
                flags.apply(spec, reader.places)
                inherited = (inherited - flags.env.keys()) | flags.inherited
            documents.append(_finish(spec, reader, expansion, inherited))

    _refuse_repeated_names(documents, report)
    if flags.args and not expansion.used_args and report.is_empty:
        remedy = "add `${{ run.args }}` to the command that should get them"
        report.include(Problem(ARGS_FLAG, f"no command takes arguments; {remedy}"))
    report.raise_if_any()
    return documents


def _refuse_repeated_names(documents: list[Document], report: Report) -> None:
    first: dict[tuple[str, str], Document] = {}
    for document in documents:
        kind, name = noun_of(document.spec), document.spec.name
        earlier = first.setdefault((kind, name), document)
        # With no line it came from `--name`, which is refused already.
        if name and earlier is not document and (line := earlier.locate("name", "").line):
            message = f"{quote(name)} also names the {kind} on line {line}; rename one"
            report.include(document.locate("name", message))


def _kind(document: yaml.Node, report: Report) -> str | None:
    """The `type` to read a document as, which is a guess if that is reported as wrong."""
    pairs = document.value if isinstance(document, yaml.MappingNode) else ()
    like_a_fleet = any(key.value in ("ssh_config", "placement", "blocks") for key, _ in pairs)
    for key, value in pairs:
        if key.value == "type" and isinstance(value, yaml.ScalarNode) and not is_null(value):
            word = enum_word(value.value)
            if word in KEYS_BY_TYPE:
                return word
            if word in REFUSED_TYPES:
                report.add("type", REFUSED_TYPES[word], line_of(key))
                return word
            meant = "dev-environment" if word.startswith("dev") else closest(word, KEYS_BY_TYPE)
            remedy = f"did you mean `{meant}`?" if meant else f"choose from {listing(KEYS_BY_TYPE)}"
            report.add("type", f"{quote(value.value)} is not a known type; {remedy}", line_of(key))
            return meant or ("fleet" if like_a_fleet else None)
    if like_a_fleet:
        report.add("type", "is missing; add `type: fleet`", line_of(document))
        return "fleet"
    return None


def _finish(
    spec: Spec, reader: DocumentReader, expansion: Expansion, inherited: set[str]
) -> Document:
    if "retry.on_events" in reader.empty_lists:
        reader.refuse("retry.on_events", "is empty; name an event, or write `retry: false`")
    if isinstance(spec, RunSpec):
        if "probes" in reader.empty_lists and spec.HasField("model"):
            spec.model.probe = False
        expansion.expand(spec, reader.refuse)
    normalise(spec)
    for field, message in violations(spec):
        reader.refuse_unless_explained(field, message)
    warnings = [*reader.warnings, *(reader.places.locate(*c) for c in cautions(spec, inherited))]
    warnings.sort(key=lambda warning: warning.line or 0)
    return Document(spec, tuple(warnings[:MAX_PROBLEMS]), reader.places)
