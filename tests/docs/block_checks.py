"""What is wrong with a block of code in the manual, short of running it."""

import ast
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from skerry_embedded.config import read_config
from skerry_embedded.errors import ConfigError
from skerry_spec import SpecError, check_applicable, read_text
from tests.deploy.chart import CHART, helm
from tests.docs.command_checks import check_command
from tests.docs.shell_syntax import commands_in
from tests.support.tools import REPOSITORY

# What a few keys need around them to be a whole file.
_TASK = "type: task\ncommands: [work]\nresources: {gpu: 1}\n"
_SERVICE = "type: service\ncommands: [serve]\nport: 8000\n"


def check_block(block):
    if block.language not in _CHECKS:
        return [f"nothing checks a block of `{block.language}`: name a language in {__name__}"]
    return _CHECKS[block.language](block.text)


def _shell(script):
    syntax = subprocess.run(["bash", "-n"], input=script, capture_output=True, text=True)
    if syntax.returncode:
        return [syntax.stderr]
    return [f"{' '.join(one)}: {bad}" for one in commands_in(script) for bad in check_command(one)]


def _text(text):
    """A picture, or a command with its output."""
    return _shell("".join(line[2:] for line in text.splitlines(True) if line.startswith("$ ")))


def _yaml(text):
    keys = yaml.load(text, yaml.BaseLoader)
    if "type" in keys:
        return check_configuration(text)
    if text.startswith("# values.yaml"):
        rendered = helm("template", "skerry", CHART, values=yaml.safe_load(text))
        return [rendered.stderr] if rendered.returncode else []
    if "scrape_configs" in keys:
        return _prometheus(text)
    readings = [check_configuration(_TASK + text), check_configuration(_SERVICE + text)]
    readings.append(check_server_settings(text))
    return [problem for problems in readings for problem in problems] if all(readings) else []


def check_configuration(text):
    """A warning counts, since the manual is copied from."""
    try:
        documents = read_text(text, "file.yml", {"WANDB_API_KEY": "set"})
    except SpecError as error:
        return [str(error)]
    return [str(x) for one in documents for x in (*one.warnings, *check_applicable(one.spec))]


def check_server_settings(text):
    with tempfile.TemporaryDirectory() as home:
        Path(home, "config.yml").write_text(text)
        try:
            read_config(Path(home, "config.yml"))
        except ConfigError as error:
            return [str(error)]
    return []


def _prometheus(text):
    if not shutil.which("promtool"):
        pytest.skip("there is no promtool: install Prometheus")
    with tempfile.NamedTemporaryFile("w", suffix=".yml") as file:
        file.write(text)
        file.flush()
        command = ["promtool", "check", "config", "--syntax-only", file.name]
        done = subprocess.run(command, capture_output=True, text=True)
    return [done.stdout + done.stderr] if done.returncode else []


def _compose_variables(text):
    read = "".join(path.read_text() for path in REPOSITORY.glob("deploy/compose*.yml"))
    names = [line.partition("=")[0] for line in text.splitlines()]
    ours = [name for name in names if not name.startswith("COMPOSE_")]
    return [f"no Compose file reads {name}" for name in ours if f"${{{name}" not in read]


def _parsed_by(parse):
    def check(text):
        try:
            parse(text)
        except (SyntaxError, ValueError) as error:
            return [str(error)]
        return []

    return check


_CHECKS = {
    "sh": _shell,
    "": _text,
    "yaml": _yaml,
    "dotenv": _compose_variables,
    "json": _parsed_by(json.loads),
    "python": _parsed_by(ast.parse),
    "gitignore": lambda _: [],  # Any line is a pattern.
}
