"""What scripts rely on besides the protos, as one line for each promise.

No line of a release may vanish. The exception is a line that says what something `needs`: that
may go, and none may be added to what the release already had.
"""

import inspect
import re

import click

import skerry
from skerry import inputs, progress
from skerry_cli.commands.cost import GROUPINGS
from skerry_cli.main import cli
from skerry_embedded import backend_config, config
from skerry_embedded.status import ProcessStatus, Status
from skerry_spec.schema import json_schema
from tests.support.tools import REPOSITORY

NEEDS = " needs "
# Those that docs/python.md names, besides the client's methods.
FUNCTIONS = (progress.is_finished, progress.has_run, inputs.check_inputs)


def surface():
    lines = [*commands(cli, "skerry"), *python_client(), *server_keys(), *file_keys()]
    lines += [f"skerry cost --by VALUE can be {by}" for by in GROUPINGS]
    return sorted({*lines, *status_keys(), *variables()})


def broken(released, present):
    """The promises that `present` breaks, for people to read."""
    released, present = set(released), set(present)
    gone = [f"is gone: {line}" for line in released - present if NEEDS not in line]
    demands = [line for line in present - released if NEEDS in line]
    return sorted(gone + [f"is new: {one}" for one in demands if one.split(NEEDS)[0] in released])


def commands(command, path):
    yield path
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    for position, argument in enumerate(arguments, 1):
        name = f"argument {position}"
        yield from _parameter(argument, path, name, repeats=argument.nargs == -1)
    for option in command.params:
        if isinstance(option, click.Option):
            for flag in option.opts + option.secondary_opts:
                name = flag if option.is_flag else f"{flag} VALUE"
                yield from _parameter(option, path, name, repeats=option.multiple)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def _parameter(parameter, path, name, repeats):
    yield f"{path} {name}"
    if repeats:
        yield f"{path} {name} can be repeated"
    if parameter.required:
        # By its first spelling, so that a second one is no new demand.
        is_option = isinstance(parameter, click.Option)
        yield f"{path}{NEEDS}{parameter.opts[0] if is_option else name}"
    for choice in getattr(parameter.type, "choices", ()):
        yield f"{path} {name} can be {choice}"


def python_client():
    for name in skerry.__all__:
        for base in getattr(skerry, name).__mro__:
            if base.__name__ in skerry.__all__ or base.__module__ == "builtins":
                yield f"python skerry.{name} is a kind of {base.__name__}"
    for name, member in inspect.getmembers(skerry.Client):
        if isinstance(member, property):
            yield f"python Client.{name}"
        elif name in ("__init__", "__enter__", "__exit__") or not name.startswith("_"):
            yield from signature(member, f"python Client.{name}")
    for function in FUNCTIONS:
        yield from signature(function, f"python {function.__module__}.{function.__name__}")
    yield from (f"python skerry.inputs.Progress.{name}" for name in inputs.Progress._fields)


def signature(function, path):
    yield path
    found = inspect.signature(function)
    # Without modules' names, so that a type may move.
    result = re.sub(r"\w+\.", "", inspect.formatannotation(found.return_annotation))
    yield f"{path} returns {result}"
    parameters = [one for one in found.parameters.values() if one.name != "self"]
    for position, one in enumerate(parameters, 1):
        if one.kind is one.VAR_POSITIONAL:
            continue
        yield f"{path} takes {one.name}"
        if one.kind is not one.KEYWORD_ONLY:
            yield f"{path} takes {one.name} as argument {position}"
        if one.default is one.empty:
            yield f"{path}{NEEDS}{one.name}"
        else:
            yield f"{path} has the default {one.name}={one.default!r}"


def status_keys():
    """Other commands' JSON is the API's."""
    yield from (f"status --json {name}" for name in Status.__annotations__)
    yield from (f"status --json processes[].{name}" for name in ProcessStatus.__annotations__)


def variables():
    """Those that the manual names, which tests/docs holds to the code."""
    for page in (REPOSITORY / "docs").glob("*.md"):
        names = re.findall(r"\bSKERRY_(?!BENCH_)\w+", page.read_text())
        yield from (f"variable {name}" for name in names)


def server_keys():
    yield from (f"config.yml {key}" for key in config.KEYS)
    for section, keys in config.SECTIONS.items():
        yield from (f"config.yml {section}.{key}" for key in keys)
    for name, kind in backend_config.TYPES.items():
        keys = (*backend_config.COMMON_KEYS, *kind.keys)
        yield from (f"config.yml backends[{name}].{key}" for key in keys)


def file_keys():
    """A file's keys are not quite the protos' fields, and each type takes only some."""
    schema = json_schema()
    kinds = schema["properties"]["type"]["anyOf"][0]["enum"]
    for kind, case in zip(kinds, schema["allOf"], strict=True):
        yield from _keys(case["then"], f"file {kind}")


def _keys(schema, path):
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        if isinstance(inner, dict):
            yield from _keys(inner, f"{path}.{key}")
    for shape in schema.get("anyOf", ()):
        yield from _keys(shape, path)
