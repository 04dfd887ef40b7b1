"""Reading config.yml's mappings, lists and values, with each mistake reported at its line."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from difflib import get_close_matches
from typing import TypeVar

import yaml

from skerry_spec.nodes import is_null, line_of
from skerry_spec.problems import Report, key_path, quote
from skerry_spec.units import parse_duration

T = TypeVar("T")


def choose_among(given: str, known: Sequence[str]) -> str:
    """The remedy for a word that is not one of those known."""
    if guesses := get_close_matches(given.lower(), known, 1):
        return f"did you mean {quote(guesses[0])}?"
    return f"use {' or '.join(map(quote, known))}"


def entries(
    report: Report, mapping: yaml.MappingNode, path: str, known: Sequence[str]
) -> dict[str, yaml.Node]:
    for key, _ in mapping.value:
        if key.value not in known:
            remedy = choose_among(key.value, known)
            report.add(key_path(path, key.value), f"unknown key; {remedy}", line_of(key))
    return {key.value: value for key, value in mapping.value if not is_null(value)}


def scalar(
    report: Report, node: yaml.Node | None, path: str, parse: Callable[[str], T]
) -> T | None:
    if node is None:
        return None
    if not isinstance(node, yaml.ScalarNode):
        report.add(path, "this is a list or a mapping; write a single value", line_of(node))
        return None
    try:
        return parse(node.value)
    except ValueError as error:
        report.add(path, str(error), line_of(node))
        return None


def scalars(report: Report, node: yaml.Node, path: str, parse: Callable[[str], T]) -> list[T]:
    """A list's values. A single value stands for a list of one."""
    if not isinstance(node, yaml.SequenceNode):
        values = [scalar(report, node, path, parse)]
    else:
        values = [scalar(report, one, f"{path}[{n}]", parse) for n, one in enumerate(node.value)]
    return [value for value in values if value is not None]


def parse_seconds(value: str) -> int:
    length = parse_duration(value)
    if not timedelta(seconds=1) <= length <= timedelta(days=3650):
        raise ValueError(f"{quote(value)} is out of range; use a time from 1s to 3650d")
    return round(length.total_seconds())
