"""Reads the `backends` list of config.yml. A new type of backend is one more entry of `TYPES`."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from skerry_chassis.backends import LIVE_PROVIDERS, PUBLISHED_PROVIDERS, BackendSettings
from skerry_chassis.clouds import CLOUDS
from skerry_chassis.ids import is_name
from skerry_embedded import cloud_config
from skerry_embedded.backend_entry import Entry, parse_argument, parse_url, path_from
from skerry_embedded.config_nodes import choose_among, entries, parse_seconds, scalar
from skerry_spec.nodes import is_null, line_of
from skerry_spec.problems import Report, quote

COMMAND_SECONDS = 60
LISTING_LAG_SECONDS = 10
EXAMPLE = "`{name: lab, type: catalog, catalog: lab.csv}`"
COMMON_KEYS = (
    *("name", "type", "catalog", "regions", "projects"),
    *("billing_minimum", "billing_granularity"),
)
_PROVIDERS = (*PUBLISHED_PROVIDERS, *LIVE_PROVIDERS)


@dataclass(frozen=True)
class BackendType:
    keys: Sequence[str] = ()
    read_options: Callable[[Entry], Mapping[str, Any]] = lambda _: {}
    read_regions: Callable[[Entry], Sequence[str]] = lambda entry: entry.many("regions", _region)


def _command_options(entry: Entry) -> Mapping[str, Any]:
    node = entry.values.get("command")
    if isinstance(node, yaml.ScalarNode):
        command = entry.value("command", _words)
    elif node and node.value:
        command = entry.many("command", parse_argument)
    else:
        command = [""]
    if command and not command[0]:
        entry.refuse("command", "no program is named; write `command: [./provider]`")
    elif command and "/" in command[0]:
        command[0] = path_from(entry.home, command[0])
    return {
        "command": command,
        "directory": str(entry.home),
        "timeout": entry.value("timeout", parse_seconds) or COMMAND_SECONDS,
        "listing_lag": entry.value("listing_lag", parse_seconds) or LISTING_LAG_SECONDS,
    }


TYPES = {
    "catalog": BackendType(),
    "command": BackendType(("command", "timeout", "listing_lag"), _command_options),
    "aws": BackendType(cloud_config.AWS_KEYS, cloud_config.aws_options, cloud_config.aws_regions),
    "gcp": BackendType(cloud_config.GCP_KEYS, cloud_config.gcp_options),
    "lambda": BackendType(cloud_config.LAMBDA_KEYS, cloud_config.lambda_options),
}


def read_backends(
    report: Report, node: yaml.Node | None, home: Path
) -> tuple[BackendSettings, ...]:
    if node is None:
        return ()
    if not isinstance(node, yaml.SequenceNode):
        remedy = f"put `- ` before each backend, such as {EXAMPLE}"
        report.add("backends", f"this is not a list; {remedy}", line_of(node))
        return ()
    backends: dict[str, BackendSettings] = {}
    for position, item in enumerate(node.value):
        path = f"backends[{position}]"
        if not isinstance(item, yaml.MappingNode):
            report.add(path, f"this is not a mapping; write it like {EXAMPLE}", line_of(item))
            continue
        backend = _backend(report, item, path, home)
        if backend and backends.setdefault(backend.name.lower(), backend) is not backend:
            cause = f"another backend is named {quote(backend.name)}"
            report.add(path, f"{cause}; give each a `name` of its own", line_of(item))
    return tuple(backends.values())


def _backend(
    report: Report, node: yaml.MappingNode, path: str, home: Path
) -> BackendSettings | None:
    stated = next((value for key, value in node.value if key.value == "type"), None)
    if stated is None:
        report.add(path, f"it has no `type`; {choose_among('', list(TYPES))}", line_of(node))
    type_name = scalar(report, stated, f"{path}.type", _type)
    if type_name is None:
        return None
    kind, cloud = TYPES[type_name], CLOUDS.get(type_name)
    known = [*COMMON_KEYS, *kind.keys]
    entry = Entry(report, path, node, entries(report, node, path, known), home)
    if "catalog" not in entry.values and cloud is None:
        entry.refuse("catalog", "this is missing; name a CSV file, a URL or a provider like `aws`")
    regions = entry.values.get("regions")
    if isinstance(regions, yaml.SequenceNode) and not regions.value:
        entry.refuse("regions", "this list is empty; name a region, or remove it to allow all")
    return BackendSettings(
        name=entry.value("name", _name) or type_name,
        type=type_name,
        catalog=entry.value("catalog", partial(_catalog, home)) or (cloud.catalog if cloud else ""),
        regions=tuple(kind.read_regions(entry)),
        projects=_projects(entry),
        options=kind.read_options(entry),
        billing_minimum_seconds=entry.value("billing_minimum", parse_seconds)
        or (cloud.billing_minimum_seconds if cloud else 0),
        billing_step_seconds=entry.value("billing_granularity", parse_seconds)
        or (cloud.billing_step_seconds if cloud else 0),
    )


def _projects(entry: Entry) -> tuple[str, ...]:
    # Left blank it must not come to mean all projects, as other keys that are blank do.
    for key, node in entry.node.value:
        if key.value == "projects" and (is_null(node) or node.value == []):
            remedy = "name a project, or remove the key to allow all"
            entry.report.add(f"{entry.path}.projects", f"this is empty; {remedy}", line_of(key))
    return tuple(entry.many("projects", _project))


def _project(value: str) -> str:
    if not is_name(name := value.strip().lower()):
        raise ValueError(f"{quote(value)} is not a project's name; write a list like `[main, lab]`")
    return name


def _type(value: str) -> str:
    if (name := value.strip().lower()) in TYPES:
        return name
    if name == CLOUDS["lambda"].catalog:
        raise ValueError(f"{quote(name)} is its catalog's name; write `type: lambda`")
    if name in _PROVIDERS:
        raise ValueError(
            f"Skerry cannot rent from {quote(name)}; for its prices, write "
            f"`{{name: {name}, type: catalog, catalog: {name}}}`"
        )
    raise ValueError(f"{quote(value)} is not a type of backend; {choose_among(name, list(TYPES))}")


def _name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", value):
        raise ValueError(
            f"{quote(value)} is not a name; use up to 63 letters, digits, `-`, `_` and `.`"
        )
    return value


def _region(value: str) -> str:
    if not value.strip() or "," in value:
        raise ValueError(f"{quote(value)} is not a region; write `[us-east-1, eu-west-1]`")
    return value.strip()


def _words(value: str) -> list[str]:
    try:
        return shlex.split(parse_argument(value)) or [""]
    except ValueError as error:
        raise ValueError(f"{str(error).lower()}; write a list like `[./provider, -v]`") from error


def _catalog(home: Path, value: str) -> str:
    value = parse_argument(value).strip()
    if "://" in value:
        return parse_url(value)
    if value.lower() in _PROVIDERS:
        return value.lower()
    # A file that is not there yet is a source that is down, but a bare word is a mistake.
    if re.fullmatch(r"[\w-]*", value) and not os.path.isfile(home / value):
        remedy = choose_among(value, _PROVIDERS)
        raise ValueError(f"{quote(value)} is neither a file in the home nor a provider; {remedy}")
    return path_from(home, value)
