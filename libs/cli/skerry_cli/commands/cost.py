"""`cost`: what has been spent."""

import re
import sys
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import click

from skerry_cli import output
from skerry_cli.arguments import json_option
from skerry_cli.exit_codes import FAILURE
from skerry_cli.output import Screen
from skerry_cli.session import connect
from skerry_cli.views.costs import cost_report
from skerry_cli.views.values import counted

if TYPE_CHECKING:
    from skerry import Client

GROUPINGS = ("run", "user", "project", "fleet", "backend", "gpu", "day", "tag")
GROUPS_SHOWN = 20
MOST_GROUPS = 10_000
FREE_HOSTS = (
    "Your own hosts cost nothing until their fleet has a `price`. For the server's machine, put "
    "`local_fleet: {price: 1.20}` in config.yml."
)


def _grouping(ctx: click.Context, param: click.Parameter, text: str) -> str:
    word, colon, key = text.partition(":")
    by = word.lower() + colon + key
    if by not in GROUPINGS and not re.fullmatch(r"tag:[\w-]{1,60}", by, re.ASCII):
        raise click.BadParameter(f"choose from {', '.join(GROUPINGS)}:KEY.")
    return by


def _time(ctx: click.Context, param: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    if ago := re.fullmatch(r"([0-9]{1,4})([dh])", text):
        return datetime.now(UTC) - timedelta(hours=int(ago[1]) * (24 if ago[2] == "d" else 1))
    try:
        time = datetime.fromisoformat(text)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise click.BadParameter("write it like 2026-03-01, 2026-03-01T12:00, 7d or 12h.") from None


@click.command()
@click.option(
    "--by",
    "--group-by",
    "by",
    metavar="WHAT",
    default="run",
    callback=_grouping,
    help="run (default), user, project, fleet, backend, gpu, day, tag or tag:KEY.",
)
@click.option(
    "--from", "start", metavar="TIME", callback=_time, help="Default: this month's start."
)
@click.option("--to", "end", metavar="TIME", callback=_time, help="Exclusive. Default: now.")
@click.option("--all-projects", is_flag=True, help="Cover every project that you may view.")
@click.option("--limit", metavar="N", type=click.IntRange(1, MOST_GROUPS), help="Show N groups.")
@click.option("--csv", "as_csv", is_flag=True, help="Export every attempt, with FOCUS 1.2 columns.")
@click.option("--verify", is_flag=True, help="Audit the ledger, and exit with 1 if it is wrong.")
@json_option
@click.pass_context
def cost(
    ctx: click.Context,
    by: str,
    start: datetime | None,
    end: datetime | None,
    all_projects: bool,
    limit: int | None,
    as_csv: bool,
    verify: bool,
    as_json: bool,
) -> None:
    """Show what has been spent, at list prices.

    A TIME is a date or a time in UTC, such as 2026-03-01, or a time ago, such as 7d.
    """
    if as_csv and (as_json or verify or limit or by != "run"):
        ctx.fail("--csv has every attempt, so it takes no --by, --limit, --json or --verify.")
    if verify and (start or end or all_projects):
        ctx.fail(
            "--verify covers all time in one project, so it takes no period or --all-projects."
        )
    this_month = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    if end and end <= (start or this_month):
        ctx.fail("--to must be after --from, which is this month's start unless you give it.")
    with connect() as client:
        if verify:
            ctx.exit(0 if _verify(client, as_json) else FAILURE)
        if as_csv:
            for text in client.export_costs(start, end, all_projects=all_projects):
                output.write_bytes(text.encode(), sys.stdout)
            return
        limit = limit or (MOST_GROUPS if as_json or by == "day" else GROUPS_SHOWN)
        report = client.get_cost_report(by, start, end, all_projects=all_projects, limit=limit)
    if as_json:
        output.show_json(report)
    else:
        output.show(cost_report(report, by, Screen.of(sys.stdout)))
        if not float(report.total_usd) and not float(report.hourly_usd):
            output.note(FREE_HOSTS)


def _verify(client: "Client", as_json: bool) -> bool:
    audit = client.verify_costs()
    if as_json:
        output.show_json(audit)
    elif audit.differences:
        output.error("\n".join(["The ledger does not agree with itself:", *audit.differences]))
    else:
        closed, open_ = (
            counted(audit.closed_span_count, "closed span"),
            counted(audit.open_span_count, "open span"),
        )
        output.show([f"The totals agree with {closed}, and {open_} with what is running."])
    return not audit.differences
