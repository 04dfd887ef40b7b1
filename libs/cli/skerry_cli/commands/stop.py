"""`stop`: ends runs."""

from collections.abc import Callable, Iterable, Iterator

import click

from skerry.errors import NotFoundError
from skerry.progress import describe, is_finished
from skerry.runs.v1.runs_pb2 import Run
from skerry_cli import output
from skerry_cli.arguments import ACTIVE_RUN, json_option, yes_option
from skerry_cli.exit_codes import FAILURE
from skerry_cli.session import connect
from skerry_cli.views.runs import progress_line


@click.command()
@click.argument("names", metavar="RUN...", type=ACTIVE_RUN, nargs=-1, required=True)
@yes_option
@click.option("--abort", is_flag=True, help="Send SIGKILL now, with no grace period.")
@json_option
@click.pass_context
def stop(ctx: click.Context, names: tuple[str, ...], yes: bool, abort: bool, as_json: bool) -> None:
    """Stop runs, and return once that has begun.

    A job gets SIGTERM, and SIGKILL after its stop_duration. `skerry wait RUN` waits for the end.
    """
    if not yes:
        output.require_terminal("stop")
    with connect() as client:
        found = list(_known_runs(names, client.get_run))
        runs = {run.id: run for run in found}
        active = [run for run in runs.values() if not is_finished(run)]
        question = f"{'Abort' if abort else 'Stop'} {', '.join(run.name for run in active)}?"
        if active and not yes and not output.confirm(question):
            output.note("Nothing was stopped.")
            ctx.exit(FAILURE)
        for run in list(runs.values()):
            if is_finished(run):
                output.note(f"{run.name} had already finished: {describe(run)}")
            else:
                runs[run.id] = client.stop_run(run.id, abort)
                output.note(progress_line(runs[run.id]))
    if as_json:
        output.show_json({"runs": list(runs.values())})
    if len(found) < len(names):
        ctx.exit(FAILURE)


def _known_runs(names: Iterable[str], get_run: Callable[[str], Run]) -> Iterator[Run]:
    for name in names:
        try:
            yield get_run(name)
        except NotFoundError as error:
            output.error(error.message)
