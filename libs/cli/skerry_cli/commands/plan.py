"""`plan` and `explain`: where work would run, at what price, and why not elsewhere."""

import sys

import click

import skerry_spec
from skerry.fleets.v1.plan_pb2 import Plan
from skerry_cli import configuration, output
from skerry_cli.arguments import COUNT, RUN, json_option
from skerry_cli.output import Screen
from skerry_cli.planning import (
    FileCommand,
    file_options,
    follows_a_fleet,
    plan_of,
    summary,
    warn_of_catalogs,
)
from skerry_cli.session import connect
from skerry_cli.views.plans import plan_details
from skerry_spec import SpecError

limit_option = click.option(
    "--limit", metavar="N", type=COUNT, default=10, help="Show N offers (default 10, at most 50)."
)


@click.command(cls=FileCommand)
@file_options
@limit_option
@json_option
def plan(
    path: str,
    name: str | None,
    gpu: str | None,
    env: tuple[str, ...],
    limit: int,
    as_json: bool,
    args: tuple[str, ...],
) -> None:
    """Show where a file's work would run, and at what price.

    Changes nothing. When nothing fits it says why, and still exits with 0.
    """
    documents = configuration.read_documents(path, skerry_spec.Overrides(name, gpu, env, args))
    for document in documents:
        output.warnings(document.warnings)
    if unapplied := [each for one in documents for each in configuration.unapplied(one)]:
        raise SpecError(unapplied)
    with connect() as client:
        plans = [plan_of(client, document.spec) for document in documents]
    for position, (document, found) in enumerate(zip(documents, plans, strict=True)):
        if not as_json:
            output.show(
                [*[""] * bool(position), *summary(document.spec, Screen.of(sys.stdout)), ""]
            )
        _show(found, limit, as_json)
        if follows_a_fleet(documents, position):
            output.warn("This plan is for the fleets as they are now, not as the file makes them.")


@click.command()
@click.argument("name", metavar="RUN", type=RUN)
@limit_option
@json_option
def explain(name: str, limit: int, as_json: bool) -> None:
    """Say what a queued run waits for, fleet by fleet."""
    with connect() as client:
        _show(client.explain_run(name), limit, as_json)


def _show(found: Plan, limit: int, as_json: bool) -> None:
    if as_json:
        output.show_json(found)
    else:
        output.show(plan_details(found, limit, Screen.of(sys.stdout)))
    warn_of_catalogs(found.catalogs)
