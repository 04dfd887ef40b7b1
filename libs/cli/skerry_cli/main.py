"""The `skerry` command: finds the subcommand, and turns every failure into one message."""

import gc
import importlib
import os
import sys
from typing import Any, NoReturn

import click

from skerry.errors import InvalidArgumentError, SkerryError
from skerry_cli import output
from skerry_cli.exit_codes import BAD_USAGE, FAILURE, INTERRUPTED, SUCCESS
from skerry_cli.text import printable
from skerry_spec import SpecError

# Each command's module in `skerry_cli.commands`, imported only when it is used. In help order.
COMMANDS = {
    "up": "server",
    "down": "server",
    "status": "server",
    "doctor": "doctor",
    "backup": "backup",
    "restore": "backup",
    "serve": "serve",
    "bootstrap": "bootstrap",
    "login": "login",
    "logout": "login",
    "servers": "servers",
    "validate": "validate",
    "offers": "offers",
    "plan": "plan",
    "apply": "apply",
    "ps": "runs",
    "get": "runs",
    "explain": "plan",
    "events": "runs",
    "logs": "logs",
    "metrics": "metrics",
    "ssh": "ssh",
    "attach": "ssh",
    "wait": "wait",
    "stop": "stop",
    "rollback": "rollback",
    "revisions": "rollback",
    "fleet": "fleet",
    "backend": "backend",
    "cost": "cost",
    "budget": "budget",
    "secret": "secret",
    "user": "user",
    "project": "project",
    "token": "token",
    "ssh-key": "ssh_key",
    "key": "key",
    "audit": "audit",
    "schema": "schema",
    "completion": "completion",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"skerry_cli.commands.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            hints = [f" Did you mean {name!r}?" for name in get_close_matches(args[0], COMMANDS, 1)]
            ctx.fail(f"No such command {args[0]!r}.{''.join(hints)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # The reader has all that it wants, as in `skerry logs RUN | head`.
            output.discard_unwritten()
            ctx.exit(SUCCESS)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="skerry", message="skerry %(version)s")
def cli() -> None:
    """Run work on hosts that you own or rent.

    Start with `skerry up --detach`, then `skerry apply -f FILE`.
    """


def main() -> NoReturn:
    gc.set_threshold(50_000)  # Most of a command's time is imports, which leave little garbage.
    output.prepare_streams()
    try:
        code = cli.main(prog_name="skerry", standalone_mode=False)
    except (click.Abort, KeyboardInterrupt):
        code = INTERRUPTED
    except Exception as error:
        if os.environ.get("SKERRY_DEBUG"):
            raise
        code = _report(error)
    gc.freeze()  # Or the interpreter would collect it all on its way out.
    sys.exit(code or SUCCESS)


def _report(error: Exception) -> int:
    """Say what went wrong, and return the exit code for it."""
    match error:
        case click.exceptions.NoArgsIsHelpError():
            error.show()
            return BAD_USAGE
        case click.ClickException():
            message = error.format_message()
            # Click quotes arguments as they were typed, and its own line breaks are only layout.
            is_usage = isinstance(error, click.UsageError)
            output.error(printable(message.replace("\n\t", " ")) if is_usage else message)
            if isinstance(error, click.UsageError) and error.ctx:
                output.note(f"See `{error.ctx.command_path} --help`.")
            return error.exit_code
        case SpecError():
            output.errors(error.problems)
            return BAD_USAGE
        case SkerryError():
            output.error(error.message)
            return BAD_USAGE if isinstance(error, InvalidArgumentError) else FAILURE
        case OSError():
            output.discard_unwritten()
            where = f"{printable(str(error.filename))}: " if error.filename else ""
            output.error(f"{where}{error.strerror or error}")
        case _:
            output.error(f"Unexpected {error!r}. Set SKERRY_DEBUG=1 to see where it came from.")
    return FAILURE
