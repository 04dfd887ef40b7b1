"""Writes that a crash cannot leave half done."""

import os
from pathlib import Path


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_private(path: Path, text: str, *, durable: bool = False) -> None:
    """Replace a file at once with one that only its owner can read."""
    draft = path.with_name(f"{path.name}.new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(text)
    if durable:
        sync(draft)
    draft.replace(path)
    if durable:
        sync(path.parent)
