"""`ssh-key`: the public keys with which users log in to jobs."""

import os
import sys

import click

from skerry.public_keys import BadPublicKey, PublicKey, read_public_key_file
from skerry_cli import output
from skerry_cli.arguments import FILE, FINGERPRINT, USER, idle_yes_option, json_option
from skerry_cli.output import BadInput, Screen
from skerry_cli.session import connect
from skerry_cli.text import printable
from skerry_cli.views.access import ssh_keys_table


class KeyCommand(click.Command):
    """Click's own errors quote a bad argument, which here may be a private key."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        pasted = any("PRIVATE" in word.split() or "\n" in word for word in args)
        if pasted and not ctx.resilient_parsing:
            raise BadInput("That looks like a private key. Give the path of its `.pub` file.")
        return super().parse_args(ctx, args)


@click.group("ssh-key")
def ssh_key() -> None:
    """Register the public keys that may log in to jobs."""


@ssh_key.command("add", cls=KeyCommand)
@click.argument("file", type=FILE)
@click.option("--user", type=USER, help="The user that it belongs to (default: you).")
@json_option
def add_key(file: str, user: str | None, as_json: bool) -> None:
    """Register the public key in FILE, such as ~/.ssh/id_ed25519.pub, or - for standard input."""
    key = _read(file)
    with connect() as client:
        added = client.add_ssh_key(f"{key.line} {key.comment}", user or "")
    output.note(f"Key {added.fingerprint} logs in as {added.user}.")
    if added.token_id:
        output.note(f"It ends with token {added.token_id}. Add it again when you change tokens.")
    if as_json:
        output.show_json(added)


@ssh_key.command("list")
@click.option("--user", type=USER, help="Only this user's.")
@json_option
def list_keys(user: str | None, as_json: bool) -> None:
    """List SSH keys. The installation's admins see everybody's."""
    with connect() as client:
        keys = list(client.list_ssh_keys(user or ""))
    if as_json:
        output.show_json({"ssh_keys": keys})
    elif keys:
        output.show(ssh_keys_table(keys, Screen.of(sys.stdout)))
    else:
        output.note("No SSH keys. Add one with `skerry ssh-key add FILE`.")


@ssh_key.command("delete", cls=KeyCommand)
@click.argument("fingerprint", type=FINGERPRINT)
@idle_yes_option
@json_option
def delete_key(fingerprint: str, as_json: bool) -> None:
    """Delete an SSH key, named by the fingerprint that `list` shows."""
    with connect() as client:
        client.delete_ssh_key(fingerprint)
    output.note(f"Key {fingerprint} is deleted.")
    if as_json:
        output.show_json({})


def _read(file: str) -> PublicKey:
    """Checked here too, so that a private key never leaves this machine."""
    if "AAAA" in file and not os.path.exists(file):
        raise BadInput("That looks like a key itself. Give the path of its `.pub` file, or `-`.")
    name = "Standard input" if file == "-" else printable(file)
    try:
        if file == "-":
            return read_public_key_file(sys.stdin.buffer)
        with open(os.path.expanduser(file), "rb") as stream:
            return read_public_key_file(stream)
    except BadPublicKey as error:
        raise BadInput(f"{name} {error}.") from None
    except OSError as error:
        raise BadInput(f"{name}: {error.strerror}. Give the path of a `.pub` file.") from None
