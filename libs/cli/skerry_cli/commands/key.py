"""`key`: rotating the keys that sign tokens and that encrypt what is stored."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from skerry.home import find_home, read_credentials, write_credentials
from skerry_cli import output
from skerry_cli.arguments import Name, json_option, yes_option
from skerry_cli.output import Screen
from skerry_cli.server_side import as_the_server
from skerry_cli.session import connect, prepare_grpc
from skerry_cli.views.access import signing_keys_table
from skerry_embedded.layout import Home

if TYPE_CHECKING:
    from skerry import Client

SIGNING_KEY = Name(lambda client: (one.id for one in client.list_signing_keys()))
KEY_FILE = "SKERRY_ENCRYPTION_KEY_FILE"


@click.group()
def key() -> None:
    """Rotate the signing key and the encryption key."""


@key.group()
def rotate() -> None:
    """Replace a key with a new one."""


@rotate.command("signing")
@json_option
def rotate_signing(as_json: bool) -> None:
    """Sign new tokens with a new key. Older tokens work until `skerry key retire`."""
    with connect() as client:
        made = client.rotate_signing_key()
    output.note(f"Key {made.id} signs new tokens. Older ones work until `skerry key retire ID`.")
    if as_json:
        output.show_json(made)


@key.command("list")
@json_option
def list_keys(as_json: bool) -> None:
    """List the keys that tokens are signed with."""
    with connect() as client:
        keys = client.list_signing_keys()
    if as_json:
        output.show_json({"signing_keys": keys})
    else:
        output.show(signing_keys_table(keys, Screen.of(sys.stdout)))


@key.command()
@click.argument("key_id", metavar="ID", type=SIGNING_KEY)
@yes_option
@json_option
def retire(key_id: str, yes: bool, as_json: bool) -> None:
    """Delete a signing key, and end every token that it signed.

    If that would end the token which `skerry up` keeps in this home, it is replaced first.
    """
    with connect() as client:
        old = [one for one in client.list_signing_keys() if one.id == key_id and not one.current]
        if old and old[0].token_count and not yes:
            output.require_terminal("end its tokens")
            if not output.confirm(f"Retire it, and end its {old[0].token_count} working tokens?"):
                raise click.ClickException("Nothing was retired.")
        if old and old[0].signed_caller:
            _renew_homes_token(client)
    with connect() as client:
        retired = client.retire_signing_key(key_id)
    output.note(f"Key {key_id} is retired. Tokens that ended with it: {retired.ended_token_count}.")
    if as_json:
        output.show_json(retired)


def _renew_homes_token(client: "Client") -> None:
    if os.environ.get("SKERRY_TOKEN"):
        return
    stored = read_credentials(home := find_home())
    if stored and stored.token == client.token:
        token = client.create_token(description="issued by `skerry key retire`").token
        write_credentials(home, replace(stored, token=token))
        output.note("This home has a new token. `skerry token print` shows it.")


@rotate.command("encryption")
@json_option
def rotate_encryption(as_json: bool) -> None:
    """Encrypt all that `skerry up` stores with a new key, and drop the old one.

    Run it on the server, while that is up. If it is interrupted, run it again.
    """
    if os.environ.get(KEY_FILE):
        raise output.BadInput(
            f"{KEY_FILE} is set, and this cannot hand a key to every replica. "
            "See `skerry key generate --help`."
        )
    prepare_grpc()
    with as_the_server():
        from skerry_embedded.key_rotation import rotate_home

        count = rotate_home(home := Home(find_home()), output.note)
    output.note(f"All is encrypted with the new key, now the only one in {home.encryption_key}.")
    if as_json:
        output.show_json({"resealed_count": count})


@key.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@json_option
def generate(file: Path | None, as_json: bool) -> None:
    """Print an encryption key to follow those in FILE, for a deployment.

    FILE is by default SKERRY_ENCRYPTION_KEY_FILE, and is not changed. Add the key as its last
    line, and restart every replica. Move it to the first line, and restart them again. Then run
    `skerry key reseal`, and remove the other lines.
    """
    with as_the_server():
        from skerry_chassis.key_file import format_keys, successor
        from skerry_embedded.key_rotation import keys_in

        path = file or Path(os.environ.get(KEY_FILE) or Home(find_home()).encryption_key)
        line = format_keys([successor(keys_in(path)[0])]).strip()
    if as_json:
        output.show_json({"key": line})
    else:
        output.show([line])


@key.command()
@json_option
def reseal(as_json: bool) -> None:
    """Encrypt all that is stored with the key file's first key.

    For a deployment, set SKERRY_DATABASE_URL and SKERRY_ENCRYPTION_KEY_FILE as for a service.
    The services may be running. If it is interrupted, run it again.
    """
    key_file, url = os.environ.get(KEY_FILE), os.environ.get("SKERRY_DATABASE_URL")
    prepare_grpc()
    with as_the_server():
        from skerry_embedded.key_rotation import reseal_database, reseal_home

        if not key_file:
            count = reseal_home(Home(find_home()), output.note)
        elif url:
            count = reseal_database(url, Path(key_file), output.note)
        else:
            raise output.BadInput(f"{KEY_FILE} is set, so set SKERRY_DATABASE_URL too.")
    output.note("All is encrypted with the first key. The others can go, if every replica has it.")
    if as_json:
        output.show_json({"resealed_count": count})
