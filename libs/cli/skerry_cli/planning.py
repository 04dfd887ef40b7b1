"""What `plan` and `apply` share: their options, and getting and showing a document's plan."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, TypeVar

import click

import skerry_spec
from skerry.fleets.v1.plan_pb2 import PLAN_OUTCOME_SETTLED, Plan
from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.metering.v1.budgets_pb2 import BudgetSpec
from skerry.offers.v1.offers_pb2 import CatalogStatus
from skerry.runs.v1.spec_pb2 import RunSpec, RunType
from skerry_cli import output
from skerry_cli.arguments import FILE
from skerry_cli.output import Screen
from skerry_cli.text import printable
from skerry_cli.views.costs import budget_fields
from skerry_cli.views.layout import fields
from skerry_cli.views.offers import catalog_failures
from skerry_cli.views.specs import fleet_spec_fields, spec_fields
from skerry_cli.views.values import word

if TYPE_CHECKING:
    from skerry import Client
    from skerry_spec import Document, Spec

Command = TypeVar("Command", bound=Callable[..., None])

_OPTIONS = [
    click.option(
        "-f", "--file", "path", type=FILE, required=True, help="The file; - is standard input."
    ),
    click.option("--name", metavar="NAME", help="Name the run, in place of the file's name."),
    click.option("--gpu", metavar="SPEC", help="Ask for these GPUs, such as H100:2."),
    click.option(
        "-e", "--env", metavar="K[=V]", multiple=True, help="Set a variable; a bare K copies yours."
    ),
    click.argument("args", metavar="[-- ARGS]", nargs=-1),
]


class FileCommand(click.Command):
    """Only what follows `--` is for the job. Otherwise `-f *.yml` would make arguments of files."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        after_dashes = len(args) - args.index("--") - 1 if "--" in args else 0
        rest = super().parse_args(ctx, args)
        if not ctx.resilient_parsing and len(ctx.params["args"]) > after_dashes:
            ctx.fail(
                f"`{self.name}` takes one file, after -f. Arguments for the job go after `--`."
            )
        return rest


def file_options(command: Command) -> Command:
    """The file, and its overrides."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def plan_of(client: "Client", spec: "Spec") -> Plan:
    if isinstance(spec, BudgetSpec):
        old = [one for one in client.list_budgets() if one.name == spec.name]
        message = "It would replace the budget of that name." if old else "It would be made."
        return Plan(outcome=PLAN_OUTCOME_SETTLED, message=message, budgets=old)
    return client.plan_fleet(spec) if isinstance(spec, FleetSpec) else client.plan_run(spec)


def follows_a_fleet(documents: "Sequence[Document]", position: int) -> bool:
    """Whether it is a run whose plan may change once the documents before it are applied."""
    is_fleet = [isinstance(one.spec, FleetSpec) for one in documents[: position + 1]]
    return any(is_fleet) and isinstance(documents[position].spec, RunSpec)


def summary(spec: "Spec", screen: Screen) -> Iterator[str]:
    shown = skerry_spec.redact(spec)
    if isinstance(shown, BudgetSpec):
        kind, details = "Budget", budget_fields(shown)
    elif isinstance(shown, FleetSpec):
        kind, details = "Fleet", fleet_spec_fields(shown)
    else:
        kind, details = word(RunType, shown.type).capitalize(), spec_fields(shown)
    return fields([(kind, spec.name or "(Skerry will name it)"), *details], screen)


def warn_of_catalogs(catalogs: Sequence[CatalogStatus]) -> None:
    for failure in catalog_failures(catalogs, datetime.now(UTC)):
        output.warn(printable(failure.strip()))
