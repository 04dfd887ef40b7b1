"""What `doctor` has found."""

from collections.abc import Iterator, Mapping

from skerry_cli.checks.examination import Finding, Verdict
from skerry_cli.output import Screen
from skerry_cli.views.layout import Cell, Row, table

_CELLS = {
    Verdict.OK: Cell("ok", "green"),
    Verdict.WARNING: Cell("warning", "yellow"),
    Verdict.FAILED: Cell("FAILED", "red"),
    Verdict.SKIPPED: Cell("skipped"),
}


def findings_table(findings: Mapping[str, Finding], screen: Screen) -> Iterator[str]:
    rows = []
    for name, finding in findings.items():
        rows.append(Row([name, _CELLS[finding.verdict]], finding.message))
        rows += [Row(["", ""], f"- {detail}") for detail in finding.details]
        rows += [Row(["", ""], finding.remedy)] if finding.remedy else []
    return table(["CHECK", "VERDICT"], rows, screen)
