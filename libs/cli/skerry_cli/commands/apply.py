"""`apply`: applies the runs and fleets in a file, and follows them."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

import skerry_spec
from skerry.errors import InputError
from skerry.fleets.v1.fleets_pb2 import Fleet
from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.runs.v1.runs_pb2 import Run
from skerry.runs.v1.spec_pb2 import RunSpec, RunType
from skerry_cli import configuration, output
from skerry_cli.arguments import FILE, json_option, yes_option
from skerry_cli.exit_codes import FAILURE, SUCCESS
from skerry_cli.fleet_progress import failures, follow_fleet
from skerry_cli.following import follow_all
from skerry_cli.identity_files import with_keys
from skerry_cli.output import Screen
from skerry_cli.session import connect
from skerry_cli.upload_progress import UploadProgress
from skerry_cli.views.layout import fields
from skerry_cli.views.specs import fleet_spec_fields, spec_fields
from skerry_cli.views.values import word
from skerry_spec import SpecError

if TYPE_CHECKING:
    from skerry import Client
    from skerry_spec import Document, Spec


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
@click.option("-d", "--detach", is_flag=True, help="Print the name and return.")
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
    """Apply the runs and fleets in a file.

    Follows a job's output and exits with its code, and a fleet until its hosts have enrolled.
    Ctrl-C detaches and leaves the work going.
    ARGS replace ${{ run.args }} in the file's commands.
    """
    documents = configuration.read_documents(path, skerry_spec.Overrides(name, gpu, env, args))
    base = configuration.base_folder(path)
    _check(documents, base)
    if not yes:
        output.require_terminal("apply")
    with connect() as client:
        _check_secrets(client, documents)
        for document in documents:
            _summarise(document.spec)
        if not yes and not output.confirm("Apply?"):
            output.note("Nothing was applied.")
            ctx.exit(FAILURE)
        runs: list[Run] = []
        fleets_work = True
        for spec in [_complete(client, document, base) for document in documents]:
            if isinstance(spec, FleetSpec):
                fleets_work &= _apply_fleet(client, spec, detach, as_json)
            else:
                runs.append(_start(client, spec, detach, as_json))
        code = SUCCESS if detach else follow_all(client, runs, as_json)
        ctx.exit(code or (SUCCESS if fleets_work else FAILURE))


def _check(documents: "Sequence[Document]", base: Path) -> None:
    for document in documents:
        output.warnings(document.warnings)
    obstacles = [each for document in documents for each in configuration.obstacles(document, base)]
    if obstacles:
        raise SpecError(obstacles)


def _check_secrets(client: "Client", documents: "Sequence[Document]") -> None:
    """The server checks too, but only after the documents before this one have been applied."""
    from skerry_spec.references import secret_names

    wanted = [
        (one, name, field) for one in documents for name, field in secret_names(one.spec).items()
    ]
    known = {secret.name for secret in client.list_secrets()} if wanted else set()
    remedy = "project {} has no secret {name}; set it with `skerry secret set {name}`"
    missing = [
        str(document.locate(field, remedy.format(client.project, name=name)))
        for document, name, field in wanted
        if name not in known
    ]
    if missing:
        raise click.ClickException("\n".join(missing))


def _summarise(spec: "Spec") -> None:
    shown = skerry_spec.redact(spec)
    if isinstance(shown, FleetSpec):
        kind, details = "Fleet", fleet_spec_fields(shown)
    else:
        kind, details = word(RunType, shown.type).capitalize(), spec_fields(shown)
    title = (kind, spec.name or "(Skerry will name it)")
    output.tell([*fields([title, *details], Screen.of(sys.stderr)), ""])


def _complete(client: "Client", document: "Document", base: Path) -> "Spec":
    """The spec, with all that it names on this machine."""
    try:
        if isinstance(document.spec, FleetSpec):
            return with_keys(document.spec, base)
        with UploadProgress() as progress:
            return client.upload_inputs(document.spec, base, progress)
    except InputError as error:
        raise SpecError([document.locate(error.field, error.message)]) from None


def _start(client: "Client", spec: RunSpec, detach: bool, as_json: bool) -> Run:
    run = client.apply_run(spec)
    if not detach:
        output.note(f"{run.name}: applied")
        return run
    if run.type == RunType.RUN_TYPE_DEV_ENVIRONMENT:
        output.note(
            f"{run.name}: applied. `skerry attach {run.name}` connects, and prints its link."
        )
    else:
        output.note(f"{run.name}: applied. Follow it with `skerry logs -f {run.name}`.")
    _print(run, as_json)
    return run


def _apply_fleet(client: "Client", spec: FleetSpec, detach: bool, as_json: bool) -> bool:
    """Returns whether every host is fit for work, as far as is known."""
    fleet = client.apply_fleet(spec)
    output.note(f"{fleet.name}: applied")
    if not detach:
        fleet = follow_fleet(client, fleet)
    if detach or as_json:
        _print(fleet, as_json)
    if detach or not (failed := failures(fleet)):
        return True
    output.error(
        f"Hosts of {fleet.name} that cannot take work: {len(failed)} of {len(fleet.instances)}. "
        f"Skerry keeps trying them; `skerry fleet get {fleet.name}` shows how they are."
    )
    if cut_off := [one.name for one in failed if one.job_count and not one.reachable]:
        output.warn(
            f"The jobs on {', '.join(cut_off)} will end as interrupted unless Skerry gets through "
            "within the grace period (2 minutes by default). Mend the file and apply it again."
        )
    return False


def _print(applied: Run | Fleet, as_json: bool) -> None:
    # A reader that has gone is no reason to leave the rest of the file unapplied.
    with contextlib.suppress(BrokenPipeError):
        if as_json:
            output.show_json(applied)
        else:
            output.show([applied.name])
