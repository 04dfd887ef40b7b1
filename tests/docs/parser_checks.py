"""What the real parser makes of a `skerry` command. Nothing is carried out."""

import contextlib
import itertools
import re
import shlex

import click

from skerry.money import parse_usd
from skerry_cli.main import cli
from skerry_spec import SpecError, parse_resources
from tests.docs.shell_syntax import UNKNOWN

# A value for each placeholder whose form the parser checks.
_SAMPLES = {
    "ADDRESS": "127.0.0.1",
    "COMMAND": "ps",
    "D": "5m",
    "N": "1",
    "P": "1",
    "PART": "runs",
    "ROLE": "member",
    "SECONDS": "1",
    "SIZE": "8GB",
    "SPEC": "1",
    "TIME": "2020-01-01T00:00:00Z",
    "WHAT": "user",
    UNKNOWN: "2020-01-01T00:00:00Z",
}


def all_commands(command=cli, path=()):
    """Each command that does something, by its words."""
    if not isinstance(command, click.Group) or command.invoke_without_command:
        yield path, command
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from all_commands(command.get_command(None, name), (*path, name))


def flags_of(command):
    options = [one for one in command.params if isinstance(one, click.Option)]
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


def parse(words, is_whole=True):
    """Its problems. A command that is only mentioned may stop anywhere."""
    words = [_SAMPLES.get(word, word) for word in words]
    command, name, context = cli, "skerry", None
    try:
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            context = click.Context(command, context, name, **command.context_settings)
            name, command, words = command.resolve_command(context, words)
        if not is_whole:
            words = _completed(command, words)
        if words or is_whole:
            with contextlib.redirect_stdout(None):
                _check_values(command.make_context(name, words, context).params)
    except click.exceptions.Exit:
        pass  # It has shown its help or the version.
    except click.MissingParameter as error:
        return [error.format_message()] if is_whole else []
    except click.ClickException as error:
        return [error.format_message()]
    except (SpecError, ValueError) as error:
        return [str(error)]
    return []


def _completed(command, words):
    """Without a last flag that lacks its value."""
    takes_value = [one for one in command.params if not getattr(one, "is_flag", True)]
    return words[:-1] if words and any(words[-1] in one.opts for one in takes_value) else words


def _check_values(values):
    """Those that commands read for themselves."""
    parse_resources(**{key: values.get(key) for key in ("gpu", "cpu", "memory")})
    if values.get("max_price"):
        parse_usd(values["max_price"])


def readings(synopsis):
    """The commands that `ps [-a]` or `key list|retire` stands for, with all that is optional."""
    words = shlex.split(re.sub(r"\[|\](\.\.\.)?|(?<=[A-Z ])\.\.\.", "", synopsis))
    choices = [word.split("|") if re.fullmatch(r"[\w|-]+", word) else [word] for word in words]
    return [list(one) for one in itertools.product(*choices)]
