"""The home's `ssh` folder, which several commands may use at once."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from skerry.home import find_home

if sys.platform != "win32":
    import fcntl


def ssh_folder(name: str = "") -> Path:
    home = find_home()
    for folder in (home, home / "ssh", home / "ssh" / name):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@contextmanager
def locked() -> Iterator[None]:
    with open(ssh_folder() / "lock", "ab") as file:
        if sys.platform != "win32":
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
