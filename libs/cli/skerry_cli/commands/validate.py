"""`validate`: checks files, with no server."""

import contextlib
from dataclasses import replace

import click

from skerry_cli import configuration, output
from skerry_cli.arguments import FILE, json_option
from skerry_cli.exit_codes import BAD_USAGE
from skerry_cli.text import printable
from skerry_spec import SpecError


@click.command()
@click.argument("paths", metavar="FILE...", type=FILE, nargs=-1, required=True)
@json_option
@click.pass_context
def validate(ctx: click.Context, paths: tuple[str, ...], as_json: bool) -> None:
    """Check files, with no server.

    A FILE of - is standard input. --json prints each document's spec as it was understood, with
    its env values.
    """
    verdicts = [_check(path, as_json) for path in paths]
    if not all(verdicts):
        ctx.exit(BAD_USAGE)


def _check(path: str, as_json: bool) -> bool:
    try:
        documents = configuration.read_documents(path)
    except SpecError as error:
        output.errors(error.problems)
        return False
    base = configuration.base_folder(path)
    for document in documents:
        output.warnings(document.warnings)
        output.warnings(
            replace(each, message=f"`apply` would refuse this: {each.message}")
            for each in configuration.obstacles(document, base)
        )
    # A reader that has gone must not turn a later file's errors into success.
    with contextlib.suppress(BrokenPipeError):
        if as_json:
            for document in documents:
                output.show_json(document.spec)
        else:
            output.show([f"{printable(configuration.source_name(path))}: valid"])
    return True
