"""The host's Pythons and CUDA compiler, found without running any of them."""

from __future__ import annotations

import contextlib
import os
import re
import sys

_USUAL_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin")
_CUDA_FOLDERS = ("/usr/local/cuda/bin", "/opt/cuda/bin")
_PYTHON = re.compile(r"python(3\.[0-9]{1,3})")


def pythons() -> dict[str, str]:
    """The path of each version, such as "3.12". The first on the PATH counts."""
    found: dict[str, str] = {}
    for folder in _folders():
        # A version manager's shims exist also for the versions that it would refuse to run.
        if os.path.basename(folder) == "shims":
            continue
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(folder)):
                path = os.path.join(folder, name)
                if (match := _PYTHON.fullmatch(name)) and _is_program(path):
                    found.setdefault(match[1], path)
    found.setdefault(f"{sys.version_info[0]}.{sys.version_info[1]}", sys.executable)
    return found


def nvcc() -> str | None:
    paths = (os.path.join(folder, "nvcc") for folder in (*_folders(), *_CUDA_FOLDERS))
    return next(filter(_is_program, paths), None)


def _folders() -> list[str]:
    listed = (*os.environ.get("PATH", "").split(":"), *_USUAL_FOLDERS)
    return [os.path.normpath(folder) for folder in dict.fromkeys(listed) if os.path.isabs(folder)]


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
