"""`token`: credentials for the API."""

import sys
from datetime import timedelta

import click

from skerry_cli import output
from skerry_cli.arguments import TOKEN_ID, USER, idle_yes_option, json_option
from skerry_cli.output import BadInput, Screen
from skerry_cli.session import connect
from skerry_cli.views.access import tokens_table
from skerry_spec.units import parse_duration


class RevokeCommand(click.Command):
    """Click's own errors quote a bad argument, which here may be the token in place of its ID."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing and any(word.startswith("eyJ") for word in args):
            raise BadInput("That is a token. Give its ID, which `skerry token list` shows.")
        return super().parse_args(ctx, args)


def _lifetime(ctx: click.Context, param: click.Parameter, text: str | None) -> timedelta | None:
    try:
        lifetime = None if text is None else parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if lifetime is not None and lifetime < timedelta(seconds=1):
        raise click.BadParameter("it must be at least 1s. Leave it out for a token that lasts.")
    return lifetime


def _text(ctx: click.Context, param: click.Parameter, text: str) -> str:
    if not text.isprintable():
        raise click.BadParameter("it must be one line of printable UTF-8.")
    return text


@click.group()
def token() -> None:
    """Issue, list and revoke tokens."""


@token.command("create")
@click.option("--user", type=USER, help="The user that it acts as (default: you).")
@click.option(
    "--expires", metavar="D", callback=_lifetime, help="After, say, 12h or 30d (default: never)."
)
@click.option("--description", default="", callback=_text, help="What it is for.")
@json_option
def create_token(
    user: str | None, expires: timedelta | None, description: str, as_json: bool
) -> None:
    """Issue a token and print it. It cannot be shown again."""
    with connect() as client:
        issued = client.create_token(user or "", expires, description)
    output.note(f"Token {issued.id} acts as {issued.record.user}. Use it as SKERRY_TOKEN.")
    if as_json:
        output.show_json(issued)
    else:
        output.show([issued.token])


@token.command("list")
@click.option("--user", type=USER, help="Only this user's.")
@json_option
def list_tokens(user: str | None, as_json: bool) -> None:
    """List tokens that are not revoked. The installation's admins see everybody's."""
    with connect() as client:
        tokens = list(client.list_tokens(user or ""))
    if as_json:
        output.show_json({"tokens": tokens})
    elif tokens:
        output.show(tokens_table(tokens, Screen.of(sys.stdout)))
    else:
        output.note("No tokens. Issue one with `skerry token create`.")


@token.command("revoke", cls=RevokeCommand)
@click.argument("token_id", metavar="ID", type=TOKEN_ID)
@idle_yes_option
@json_option
def revoke_token(token_id: str, as_json: bool) -> None:
    """Stop a token from working, at once and for good."""
    with connect() as client:
        revoked = client.revoke_token(token_id)
    output.note(f"Token {revoked.id} of {revoked.user} is revoked.")
    if as_json:
        output.show_json(revoked)


@token.command("print")
@json_option
def print_token(as_json: bool) -> None:
    """Print the token that this command uses."""
    with connect() as client:
        if as_json:
            output.show_json({"token": client.token})
        else:
            output.show([client.token])
