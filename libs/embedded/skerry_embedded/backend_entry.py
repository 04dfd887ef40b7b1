"""One item of the `backends` list of config.yml."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from skerry_embedded.config_nodes import scalar, scalars
from skerry_spec.nodes import line_of
from skerry_spec.problems import Report


@dataclass(frozen=True)
class Entry:
    report: Report
    path: str
    node: yaml.MappingNode
    values: Mapping[str, yaml.Node]
    home: Path

    def value(self, key: str, parse: Callable[[str], Any]) -> Any:
        return scalar(self.report, self.values.get(key), f"{self.path}.{key}", parse)

    def many(self, key: str, parse: Callable[[str], str]) -> list[str]:
        node = self.values.get(key)
        return scalars(self.report, node, f"{self.path}.{key}", parse) if node else []

    def refuse(self, key: str, message: str) -> None:
        self.report.add(f"{self.path}.{key}", message, line_of(self.values.get(key, self.node)))


def parse_argument(value: str) -> str:
    if "\0" in value:
        raise ValueError("this has a NUL character; remove it")
    return value


def parse_url(value: str) -> str:
    try:
        url = urlsplit(value)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url.geturl()
    except ValueError:
        pass
    # The value is not quoted, since it may hold a password.
    raise ValueError("this URL cannot be used; write `https://host/path`, or a file's plain path")


def path_from(home: Path, value: str) -> str:
    return str(home / os.path.expanduser(value))
