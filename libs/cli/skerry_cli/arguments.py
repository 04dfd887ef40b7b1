"""The kinds of argument and option that several commands take."""

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from skerry import Client

# The API's counts are int32.
INDEX = click.IntRange(0, 2**31 - 1)
COUNT = click.IntRange(1, 2**31 - 1)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
# So that a script can pass -y to every command that removes or undoes something.
idle_yes_option = click.option(
    "-y", "--yes", is_flag=True, expose_value=False, help="Accepted; it never asks."
)


class Name(click.ParamType[str]):
    """A name or an ID. Whether it exists is for the server to say."""

    name = "name"

    def __init__(self, known: "Callable[[Client], Iterable[str]]") -> None:
        self._known = known

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> "list[CompletionItem]":
        from skerry_cli.suggestions import suggest

        return suggest(self._known, incomplete)

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not value:
            self.fail("it is empty.", param, ctx)
        if len(value) > 255:
            self.fail("it is too long for a name.", param, ctx)
        try:
            value.encode()
        except UnicodeEncodeError:
            self.fail(f"'{value}' is not UTF-8.", param, ctx)
        return value


class Names(click.ParamType[list[str]]):
    """One name, or several with commas between them."""

    name = "names"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> list[str]:
        plain = Name(lambda _: ())
        return [plain.convert(name.strip(), param, ctx) for name in value.split(",")]


class Duration(click.ParamType[float]):
    """In seconds."""

    name = "duration"

    def __init__(self, least: float = 0, most: float = math.inf) -> None:
        self._least, self._most = least, most

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        from skerry_spec.units import parse_duration

        try:
            seconds = parse_duration(value).total_seconds()
        except ValueError as error:
            self.fail(str(error), param, ctx)
        if not self._least <= seconds <= self._most:
            self.fail(f"it must be from {self._least:g} to {self._most:g} seconds.", param, ctx)
        return seconds


class ConfigurationFile(click.ParamType[str]):
    """A path, or `-`. Reading it reports what is wrong with it, along with other files' faults."""

    name = "file"

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> "list[CompletionItem]":
        return click.Path().shell_complete(ctx, param, incomplete)


FILE = ConfigurationFile()
NAMES = Names()
RUN = Name(lambda client: (run.name for run in client.list_runs()))
ACTIVE_RUN = Name(lambda client: (run.name for run in client.list_runs(active_only=True)))
FLEET = Name(lambda client: (fleet.name for fleet in client.list_fleets()))
SECRET = Name(lambda client: (secret.name for secret in client.list_secrets()))
BUDGET = Name(lambda client: (budget.name for budget in client.list_budgets()))
USER = Name(lambda client: (user.name for user in client.list_users()))
PROJECT = Name(lambda client: (project.name for project in client.list_projects()))
TOKEN_ID = Name(lambda client: (token.id for token in client.list_tokens()))
FINGERPRINT = Name(lambda client: (key.fingerprint for key in client.list_ssh_keys()))
NEW_NAME = Name(lambda client: ())
