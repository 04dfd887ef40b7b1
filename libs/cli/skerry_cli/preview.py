"""What `apply` checks and shows before it applies anything."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skerry.fleets.v1.plan_pb2 import PLAN_OUTCOME_REFUSE, Plan
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_cli import configuration, output
from skerry_cli.output import Screen
from skerry_cli.planning import (
    follows_a_fleet,
    plan_of,
    summary,
    warn_of_catalogs,
)
from skerry_cli.views.plans import plan_details
from skerry_spec import SpecError

if TYPE_CHECKING:
    from skerry import Client
    from skerry_spec import Document

OFFERS_SHOWN = 3


def check_documents(documents: "Sequence[Document]", base: Path) -> None:
    for document in documents:
        output.warnings(document.warnings)
    obstacles = [each for document in documents for each in configuration.obstacles(document, base)]
    if obstacles:
        raise SpecError(obstacles)


def check_secrets(client: "Client", documents: "Sequence[Document]") -> None:
    """The server checks too, but only after the documents before this one have been applied."""
    from skerry_spec.references import secret_names

    wanted = [
        (one, name, field) for one in documents for name, field in secret_names(one.spec).items()
    ]
    known = {secret.name for secret in client.list_secrets()} if wanted else set()
    remedy = "project {} has no secret {name}; set it with `skerry secret set {name}`"
    missing = [
        str(document.locate(field, remedy.format(client.project, name=name)))
        for document, name, field in wanted
        if name not in known
    ]
    if missing:
        raise click.ClickException("\n".join(missing))


def show_documents(client: "Client", documents: "Sequence[Document]", *, with_plans: bool) -> None:
    """Show each document and its plan. A run that would be refused ends the command."""
    for position, document in enumerate(documents):
        output.tell([*summary(document.spec, Screen.of(sys.stderr)), ""])
        if with_plans and follows_a_fleet(documents, position):
            output.tell(["It is planned once the fleets above have been applied.", ""])
        elif with_plans:
            show_plan(plan := plan_of(client, document.spec))
            if plan.outcome == PLAN_OUTCOME_REFUSE and isinstance(document.spec, RunSpec):
                raise click.ClickException("No fleet could ever hold the run. Nothing was applied.")


def show_late_plan(client: "Client", spec: RunSpec, *, ask: bool) -> None:
    """The first question came before this run had a price, so renting for it takes a second."""
    plan = client.plan_run(spec)
    if plan.outcome == PLAN_OUTCOME_REFUSE:
        return  # It is shown with the server's refusal.
    output.tell([""])
    show_plan(plan)
    if ask and plan.launch_count and not output.confirm("Rent it?"):
        raise click.ClickException("The run was not applied. What comes before it in the file was.")


def show_plan(plan: Plan) -> None:
    output.tell([*plan_details(plan, OFFERS_SHOWN, Screen.of(sys.stderr)), ""])
    warn_of_catalogs(plan.catalogs)
