"""`user`: the people and programs that may call the API."""

import sys

import click

from skerry_cli import output
from skerry_cli.arguments import NEW_NAME, USER, json_option, yes_option
from skerry_cli.output import Screen
from skerry_cli.session import connect
from skerry_cli.views.access import users_table


@click.group()
def user() -> None:
    """Add, list and delete users."""


@user.command("add")
@click.argument("name", type=NEW_NAME)
@click.option("--admin", is_flag=True, help="Let them administer the whole installation.")
@json_option
def add_user(name: str, admin: bool, as_json: bool) -> None:
    """Add a user, who then needs a token and a project."""
    with connect() as client:
        added = client.create_user(name, admin)
    output.note(f"User {name} is added. Issue a token with `skerry token create --user {name}`.")
    if as_json:
        output.show_json(added)


@user.command("list")
@json_option
def list_users(as_json: bool) -> None:
    """List users. Only the installation's admins see others than themselves."""
    with connect() as client:
        users = list(client.list_users())
    if as_json:
        output.show_json({"users": users})
    else:
        output.show(users_table(users, Screen.of(sys.stdout)))


@user.command("delete")
@click.argument("name", type=USER)
@yes_option
@json_option
def delete_user(name: str, yes: bool, as_json: bool) -> None:
    """Delete a user with their tokens, SSH keys and memberships. Their runs go on.

    It asks first if there is a terminal to ask on.
    """
    question = f"Delete user {name}, with their tokens and SSH keys?"
    if not yes and sys.stdin.isatty() and not output.confirm(question):
        raise click.ClickException("Nothing was deleted.")
    with connect() as client:
        client.delete_user(name)
    output.note(f"User {name} is deleted.")
    if as_json:
        output.show_json({})
