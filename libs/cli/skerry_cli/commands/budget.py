"""`budget`: limits on spending."""

import sys

import click

from skerry_cli import output
from skerry_cli.arguments import BUDGET, idle_yes_option, json_option
from skerry_cli.output import Screen
from skerry_cli.session import connect
from skerry_cli.views.costs import budgets_table


@click.group()
def budget() -> None:
    """List and delete budgets. Apply a file with `type: budget` to make one."""


@budget.command("list")
@json_option
def list_budgets(as_json: bool) -> None:
    """Show how each budget stands."""
    with connect() as client:
        budgets = client.list_budgets()
    if as_json:
        output.show_json({"budgets": budgets})
    elif budgets:
        output.show(budgets_table(budgets, Screen.of(sys.stdout)))
    else:
        output.note("No budgets yet. Apply a file with `type: budget`.")


@budget.command()
@click.argument("name", type=BUDGET)
@idle_yes_option
@json_option
def delete(name: str, as_json: bool) -> None:
    """Delete a budget. What it held back goes on."""
    with connect() as client:
        client.delete_budget(name)
    output.note(f"Deleted budget {name}.")
    if as_json:
        output.show_json({})
