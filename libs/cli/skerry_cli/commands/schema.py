"""`schema`: what an editor needs to complete configuration files."""

import click

from skerry_cli import output


@click.command()
@click.option("--json", is_flag=True, expose_value=False, help="Accepted; it is always JSON.")
def schema() -> None:
    """Print a JSON Schema of configuration files.

    For yaml-language-server, save it and start a file with this line:

    \b
    # yaml-language-server: $schema=skerry.schema.json
    """
    from skerry_spec.schema import json_schema

    output.show_json(json_schema())
