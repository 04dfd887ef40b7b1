"""`project`: projects and their members."""

import sys

import click

from skerry.common.v1.access_pb2 import Role
from skerry.settings import DEFAULT_PROJECT
from skerry_cli import output
from skerry_cli.arguments import NEW_NAME, PROJECT, USER, idle_yes_option, json_option
from skerry_cli.output import Screen
from skerry_cli.session import connect
from skerry_cli.views.access import members_table, projects_table


@click.group()
def project() -> None:
    """Create projects and choose their members.

    Other commands work in the project that SKERRY_PROJECT names, or else in main.
    """


@project.command("create")
@click.argument("name", type=NEW_NAME)
@json_option
def create_project(name: str, as_json: bool) -> None:
    """Create a project, with no members and no fleets."""
    with connect() as client:
        created = client.create_project(name)
    output.note(f"Project {name} is created. Work in it with SKERRY_PROJECT={name}.")
    if as_json:
        output.show_json(created)


@project.command("list")
@json_option
def list_projects(as_json: bool) -> None:
    """List the projects in which you have a role."""
    with connect() as client:
        projects = list(client.list_projects())
    if as_json:
        output.show_json({"projects": projects})
    elif projects:
        output.show(projects_table(projects, Screen.of(sys.stdout)))
    else:
        output.note("You are in no project. Ask an admin to run `skerry project add-member`.")


@project.command("add-member")
@click.argument("name", metavar="PROJECT", type=PROJECT)
@click.argument("user", type=USER)
@click.option(
    "--role",
    type=click.Choice(["viewer", "member", "admin"], case_sensitive=False),
    required=True,
    help="A viewer looks, a member also runs work, and an admin also changes fleets and members.",
)
@json_option
def add_member(name: str, user: str, role: str, as_json: bool) -> None:
    """Add a user to a project, or change their role in it."""
    with connect() as client:
        member = client.set_member(user, Role.Value(f"ROLE_{role.upper()}"), name)
    output.note(f"User {user} has the {role} role in project {name}.")
    if name == DEFAULT_PROJECT and role != "viewer":
        output.warn(
            f"Members of {name} can set the secrets that admins' jobs read on the server's own "
            "machine, if it has the local fleet. A project of their own keeps them apart."
        )
    if as_json:
        output.show_json(member)


@project.command("remove-member")
@click.argument("name", metavar="PROJECT", type=PROJECT)
@click.argument("user", type=USER)
@idle_yes_option
@json_option
def remove_member(name: str, user: str, as_json: bool) -> None:
    """Take a user out of a project. Their runs go on."""
    with connect() as client:
        client.remove_member(user, name)
    output.note(f"User {user} is no longer a member of project {name}.")
    if as_json:
        output.show_json({})


@project.command("members")
@click.argument("name", metavar="[PROJECT]", type=PROJECT, required=False)
@json_option
def list_members(name: str | None, as_json: bool) -> None:
    """List the members of a project, by default the current one."""
    with connect() as client:
        members = list(client.list_members(name or ""))
    if as_json:
        output.show_json({"members": members})
    elif members:
        output.show(members_table(members, Screen.of(sys.stdout)))
    else:
        output.note("No members. Add one with `skerry project add-member`.")
