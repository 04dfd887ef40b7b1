"""`secret`: values that jobs can read and people cannot."""

import sys

import click

from skerry_cli import output
from skerry_cli.arguments import SECRET, idle_yes_option, json_option
from skerry_cli.output import BadInput, Screen
from skerry_cli.secret_value import read_value
from skerry_cli.session import connect
from skerry_cli.views.secrets import secrets_table

VALUE_AS_ARGUMENT = (
    "A secret's value is not taken as an argument, where the process list and the shell's history "
    "would show it. Run `skerry secret set NAME` and type it, or add `< FILE`."
)


class SetCommand(click.Command):
    """Click's own errors quote the argument that is too many, which here may be the value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {"--", *(name for each in self.get_params(ctx) for name in each.opts)} - {"name"}
        words = [word for word in args if word not in options]
        if not ctx.resilient_parsing and (len(words) > 1 or any("=" in word for word in words)):
            raise BadInput(VALUE_AS_ARGUMENT)
        return super().parse_args(ctx, args)


@click.group()
def secret() -> None:
    """Keep values that only jobs can read.

    A file uses one in `env`, as in `TOKEN=${{ secrets.NAME }}`.
    """


@secret.command("set", cls=SetCommand)
@click.argument("name", type=SECRET)
@json_option
def set_secret(name: str, as_json: bool) -> None:
    """Create or replace a secret.

    The value comes from standard input, less one trailing newline. A terminal does not show it.
    """
    with connect() as client:
        stored = client.set_secret(name, read_value(name))
    output.note(f"Secret {stored.name} is set.")
    if as_json:
        output.show_json(stored)


@secret.command("list")
@json_option
def list_secrets(as_json: bool) -> None:
    """List the secrets' names."""
    with connect() as client:
        secrets = list(client.list_secrets())
    if as_json:
        output.show_json({"secrets": secrets})
    elif secrets:
        output.show(secrets_table(secrets, Screen.of(sys.stdout)))
    else:
        output.note("No secrets. Add one with `skerry secret set NAME`.")


@secret.command("delete")
@click.argument("name", type=SECRET)
@idle_yes_option
@json_option
def delete_secret(name: str, as_json: bool) -> None:
    """Delete a secret. Jobs that are running keep their copy."""
    with connect() as client:
        client.delete_secret(name)
    output.note(f"Secret {name} is deleted.")
    if as_json:
        output.show_json({})
