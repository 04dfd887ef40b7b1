"""`apply`: starts the runs in a file, and follows them."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

import skerry_spec
from skerry.errors import InputError
from skerry.runs.v1.runs_pb2 import Run
from skerry.runs.v1.spec_pb2 import RunSpec, RunType
from skerry_cli import configuration, output
from skerry_cli.arguments import FILE, json_option, yes_option
from skerry_cli.exit_codes import FAILURE
from skerry_cli.following import follow_all
from skerry_cli.output import Screen
from skerry_cli.session import connect
from skerry_cli.upload_progress import UploadProgress
from skerry_cli.views.layout import fields
from skerry_cli.views.specs import spec_fields
from skerry_cli.views.values import word
from skerry_spec import SpecError

if TYPE_CHECKING:
    from skerry import Client
    from skerry_spec import Document


class ApplyCommand(click.Command):
    """Only what follows `--` is for the job. Otherwise `-f *.yml` would make arguments of files."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        after_dashes = len(args) - args.index("--") - 1 if "--" in args else 0
        rest = super().parse_args(ctx, args)
        if not ctx.resilient_parsing and len(ctx.params["args"]) > after_dashes:
            ctx.fail("`apply` takes one file, after -f. Arguments for the job go after `--`.")
        return rest


@click.command(cls=ApplyCommand)
@click.option(
    "-f", "--file", "path", type=FILE, required=True, help="The file; - is standard input."
)
@click.option("--name", metavar="NAME", help="Name the run, in place of the file's name.")
@click.option("--gpu", metavar="SPEC", help="Ask for these GPUs, such as H100:2.")
@click.option(
    "-e", "--env", metavar="K[=V]", multiple=True, help="Set a variable; a bare K copies yours."
)
@yes_option
@click.option("-d", "--detach", is_flag=True, help="Print the run's name and return.")
@json_option
@click.argument("args", metavar="[-- ARGS]", nargs=-1)
@click.pass_context
def apply(
    ctx: click.Context,
    path: str,
    name: str | None,
    gpu: str | None,
    env: tuple[str, ...],
    yes: bool,
    detach: bool,
    as_json: bool,
    args: tuple[str, ...],
) -> None:
    """Run what a file describes.

    Follows the job's output and exits with its code. Ctrl-C detaches and leaves it running.
    ARGS replace ${{ run.args }} in the file's commands.
    """
    documents = configuration.read_documents(path, skerry_spec.Overrides(name, gpu, env, args))
    base = configuration.base_folder(path)
    _check(documents, base)
    if not yes:
        output.require_terminal("apply")
    with connect() as client:
        for document in documents:
            _summarise(_run_spec(document))
        if not yes and not output.confirm("Apply?"):
            output.note("Nothing was applied.")
            ctx.exit(FAILURE)
        specs = [_upload(client, document, base) for document in documents]
        runs = [_start(client, spec, detach, as_json) for spec in specs]
        if not detach:
            ctx.exit(follow_all(client, runs, as_json))


def _check(documents: "Sequence[Document]", base: Path) -> None:
    for document in documents:
        output.warnings(document.warnings)
    obstacles = [each for document in documents for each in configuration.obstacles(document, base)]
    if obstacles:
        raise SpecError(obstacles)


def _run_spec(document: "Document") -> RunSpec:
    assert isinstance(document.spec, RunSpec), "only runs are applicable"
    return document.spec


def _summarise(spec: RunSpec) -> None:
    title = (word(RunType, spec.type).capitalize(), spec.name or "(Skerry will name it)")
    shown = spec_fields(skerry_spec.redact(spec))
    output.tell([*fields([title, *shown], Screen.of(sys.stderr)), ""])


def _upload(client: "Client", document: "Document", base: Path) -> RunSpec:
    try:
        with UploadProgress() as progress:
            return client.upload_inputs(_run_spec(document), base, progress)
    except InputError as error:
        raise SpecError([document.locate(error.field, error.message)]) from None


def _start(client: "Client", spec: RunSpec, detach: bool, as_json: bool) -> Run:
    run = client.apply_run(spec)
    if not detach:
        output.note(f"{run.name}: applied")
        return run
    output.note(f"{run.name}: applied. Follow it with `skerry logs -f {run.name}`.")
    # A reader that has gone is no reason to leave the rest of the file unapplied.
    with contextlib.suppress(BrokenPipeError):
        if as_json:
            output.show_json(run)
        else:
            output.show([run.name])
    return run
