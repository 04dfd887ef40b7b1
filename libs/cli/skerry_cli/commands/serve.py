"""`serve`: one part of a deployment."""

import click

from skerry_cli.server_side import as_the_server
from skerry_embedded.layout import SERVICES


@click.command()
@click.argument("part", type=click.Choice([*SERVICES, "envoy"]))
@click.option(
    "--allow-plaintext", is_flag=True, help="Listen beyond loopback although there is no TLS."
)
@click.option(
    "--write-config", is_flag=True, help="For envoy: write its configuration, and do not run it."
)
def serve(part: str, allow_plaintext: bool, write_config: bool) -> None:
    """Run one service, or the Envoy beside a gateway, until SIGTERM.

    It uses a PostgreSQL and a Redis of yours, and takes its settings from the environment. Any
    part can run as several replicas.
    """
    if write_config and part != "envoy":
        raise click.UsageError("--write-config is only for envoy.")
    with as_the_server():
        if part == "envoy":
            from skerry_embedded.envoy.standalone import serve_envoy

            serve_envoy(write_only=write_config, allow_plaintext=allow_plaintext)
        else:
            from skerry_embedded import serve as one_service

            one_service.serve(part, allow_plaintext=allow_plaintext)
