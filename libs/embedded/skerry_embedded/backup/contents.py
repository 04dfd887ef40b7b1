"""Which of a home's files a backup carries."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from skerry.home import CREDENTIALS_FILE
from skerry_embedded.errors import ServerError
from skerry_embedded.layout import Home
from skerry_spec import text
from skerry_spec.nodes import compose
from skerry_spec.problems import SpecError

_NAMES_SHOWN = 10


@dataclass
class Contents:
    """config.yml and the files in the home that it names, each by its path from the home."""

    files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def may_carry(home: Home, name: str) -> bool:
    """Whether this path from the home stays inside it, and clear of what a server makes."""
    steps = name.split("/")
    made = (home.database, home.run, home.logs, home.local_agent, home.restoring)
    is_plain = name.isprintable() and not {"", ".", ".."} & set(steps)
    return is_plain and steps[0] not in {CREDENTIALS_FILE, *(folder.name for folder in made)}


def read_keys(home: Home) -> dict[str, bytes]:
    """All of the keys folder, but for the drafts of files that are being replaced."""
    keys = {}
    for path in sorted(home.keys.rglob("*")):
        name = str(path.relative_to(home.root))
        if path.is_file() and path.suffix != ".new" and may_carry(home, name):
            with suppress(FileNotFoundError):
                keys[name] = path.read_bytes()
    if str(home.encryption_key.relative_to(home.root)) not in keys:
        raise ServerError(
            f"{home.encryption_key} is missing, and a backup could not be opened without it. "
            "Put it back from an earlier backup."
        )
    return keys


def find_contents(home: Home, backup: Path) -> Contents:
    """Any value that names a file counts, so that a new setting needs nothing here."""
    contents, outside = Contents(), []
    try:
        named = {_path_of(home, word) for word in _words_of(home.config)}
    except SpecError as error:
        named = set()
        contents.warnings.append(f"The files that config.yml names are left out: {error}")
    for path in sorted(filter(os.path.isfile, {home.config, *named} - {backup})):
        if not path.is_relative_to(home.root):
            outside.append(str(path))
        elif may_carry(home, name := str(path.relative_to(home.root))):
            contents.files += [] if path.is_relative_to(home.keys) else [name]
    if outside:
        contents.warnings.append(f"Outside the home, and not in the backup: {_some(outside)}.")
    if others := _others(home, contents.files, backup):
        contents.warnings.append(
            f"Not named in config.yml, and not in the backup: {_some(others)}."
        )
    return contents


def _words_of(config: Path) -> Iterator[str]:
    """Each value, and the words that it has if it is a command."""
    nodes = (
        compose(text.load(config).replace("\u00a0", " "), str(config)) if config.exists() else []
    )
    while nodes:
        node = nodes.pop()
        if isinstance(node, yaml.MappingNode):
            nodes += [value for _, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            nodes += node.value
        elif "\0" not in node.value:
            words = [node.value.strip()]
            with suppress(ValueError):
                words += shlex.split(node.value)
            for word in words:
                yield from (word, word.partition("=")[2])


def _path_of(home: Home, word: str) -> Path:
    return Path(os.path.normpath(home.root / os.path.expanduser(word)))


def _others(home: Home, carried: list[str], backup: Path) -> list[str]:
    """What the operator has put in the home, such as a module that a backend's program imports."""
    skipped = {home.keys, home.catalogs, home.root / "ssh", home.root / "servers", backup}
    skipped |= {home.root / name for name in carried}
    partly_carried = {folder for name in carried for folder in (home.root / name).parents}
    entries = [
        path for one in partly_carried if one.is_relative_to(home.root) for path in one.iterdir()
    ]
    names = (str(path.relative_to(home.root)) for path in set(entries) - skipped - partly_carried)
    return sorted(name for name in names if may_carry(home, name))


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
