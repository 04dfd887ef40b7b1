"""`doctor`: what is wrong with this client and its server, and what to do about it."""

import sys
from contextlib import ExitStack
from dataclasses import asdict

import click

from skerry_cli import output
from skerry_cli.arguments import Duration, json_option
from skerry_cli.checks.examination import Verdict, examine
from skerry_cli.exit_codes import FAILURE, SUCCESS
from skerry_cli.views.findings import findings_table


@click.command()
@json_option
@click.option(
    "--timeout",
    "seconds",
    type=Duration(1, 600),
    default="10s",
    show_default=True,
    metavar="D",
    help="How long one check may take.",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65533),
    metavar="N",
    help="With the server down, check the ports of `up --port N` instead of its last ones.",
)
def doctor(as_json: bool, seconds: float, port: int | None) -> int:
    """Check the client, the server and the project, and give remedies.

    It changes nothing, and exits with 1 if a check fails.
    """
    from skerry_cli.checks.choice import choose_checks

    with ExitStack() as stack:
        findings = examine(choose_checks(stack, port, seconds), seconds)
    is_sound = all(one.verdict is not Verdict.FAILED for one in findings.values())
    if as_json:
        checks = [{"name": name, **asdict(one)} for name, one in findings.items()]
        output.show_json({"ok": is_sound, "checks": checks})
    else:
        output.show(findings_table(findings, output.Screen.of(sys.stdout)))
    return SUCCESS if is_sound else FAILURE
