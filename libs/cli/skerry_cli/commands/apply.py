"""`apply`: applies the runs and fleets in a file, and follows them."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

import click

import skerry_spec
from skerry.errors import FailedPreconditionError, InputError, SkerryError
from skerry.fleets.v1.fleets_pb2 import Fleet
from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.metering.v1.budgets_pb2 import Budget, BudgetSpec
from skerry.runs.v1.runs_pb2 import Run
from skerry.runs.v1.spec_pb2 import RunSpec, RunType
from skerry_cli import configuration, output, preview
from skerry_cli.arguments import json_option, yes_option
from skerry_cli.exit_codes import FAILURE, SUCCESS
from skerry_cli.fleet_progress import failures, follow_fleet
from skerry_cli.following import follow_all
from skerry_cli.identity_files import with_keys
from skerry_cli.planning import (
    FileCommand,
    file_options,
    follows_a_fleet,
)
from skerry_cli.session import connect
from skerry_cli.upload_progress import UploadProgress
from skerry_cli.views.costs import budget_left
from skerry_cli.views.values import counted
from skerry_spec import SpecError

if TYPE_CHECKING:
    from skerry import Client
    from skerry_spec import Document, Spec


@click.command(cls=FileCommand)
@file_options
@yes_option
@click.option("-d", "--detach", is_flag=True, help="Print the name and return.")
@json_option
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
    """Plan and apply the runs, fleets and budgets in a file.

    Follows a job's output and exits with its code, a service until it has rolled out, and a fleet
    until its hosts have enrolled. Ctrl-C detaches and leaves the work going.
    ARGS replace ${{ run.args }} in the file's commands.
    """
    documents = configuration.read_documents(path, skerry_spec.Overrides(name, gpu, env, args))
    base = configuration.base_folder(path)
    preview.check_documents(documents, base)
    if not yes:
        output.require_terminal("apply")
    with connect() as client:
        preview.check_secrets(client, documents)
        # Nobody waits to read a plan that is neither asked about nor followed.
        with_plans = not (yes and detach)
        preview.show_documents(client, documents, with_plans=with_plans)
        if not yes and not output.confirm("Apply?"):
            output.note("Nothing was applied.")
            ctx.exit(FAILURE)
        runs: list[Run] = []
        fleets_work = True
        specs = [_complete(client, document, base) for document in documents]
        for position, spec in enumerate(specs):
            if isinstance(spec, BudgetSpec):
                _apply_budget(client, spec, detach, as_json)
                continue
            if isinstance(spec, FleetSpec):
                fleets_work &= _apply_fleet(client, spec, detach, as_json)
                continue
            if with_plans and follows_a_fleet(documents, position):
                preview.show_late_plan(client, spec, ask=not yes)
            runs.append(_start(client, spec, detach, as_json))
        code = SUCCESS if detach else follow_all(client, runs, as_json)
        ctx.exit(code or (SUCCESS if fleets_work else FAILURE))


def _complete(client: "Client", document: "Document", base: Path) -> "Spec":
    """The spec, with all that it names on this machine."""
    if isinstance(document.spec, BudgetSpec):
        return document.spec
    try:
        if isinstance(document.spec, FleetSpec):
            return with_keys(document.spec, base)
        with UploadProgress() as progress:
            return client.upload_inputs(document.spec, base, progress)
    except InputError as error:
        raise SpecError([document.locate(error.field, error.message)]) from None


def _start(client: "Client", spec: RunSpec, detach: bool, as_json: bool) -> Run:
    try:
        run = client.apply_run(spec)
    except FailedPreconditionError as refusal:
        if refusal.reason == "NO_FLEET_FITS":
            with contextlib.suppress(SkerryError):
                preview.show_plan(client.plan_run(spec))
        raise
    if not detach:
        output.note(f"{run.name}: applied")
        return run
    if run.type == RunType.RUN_TYPE_DEV_ENVIRONMENT:
        output.note(
            f"{run.name}: applied. `skerry attach {run.name}` connects, and prints its link."
        )
    elif run.url:
        output.note(f"{run.name}: applied. It answers at {run.url}")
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
    return detach or _is_whole(fleet)


def _apply_budget(client: "Client", spec: BudgetSpec, detach: bool, as_json: bool) -> None:
    budget = client.apply_budget(spec)
    output.note(f"{budget.name}: applied. {budget_left(budget)}.")
    if detach or as_json:
        _print(budget, as_json)


def _is_whole(fleet: Fleet) -> bool:
    """If it is not, this says what it lacks."""
    if fleet.pending_count:
        output.error(
            f"{fleet.name} is short of {counted(fleet.pending_count, 'machine')}. {fleet.message}\n"
            f"Skerry keeps trying to rent; `skerry fleet delete {fleet.name}` stops that."
        )
    if not (failed := failures(fleet)):
        return not fleet.pending_count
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


def _print(applied: Run | Fleet | Budget, as_json: bool) -> None:
    # A reader that has gone is no reason to leave the rest of the file unapplied.
    with contextlib.suppress(BrokenPipeError):
        if as_json:
            output.show_json(applied)
        else:
            output.show([applied.name])
