"""What the user's git knows about a working tree."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

_DEADLINE_SECONDS = 120
# Set in a git hook, where they would point every command at the hook's repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class GitFailed(Exception):
    """The message gives the cause and the remedy."""


class Head(NamedTuple):
    """Either is empty where there is none."""

    branch: str
    commit: str


def find_top(folder: Path) -> Path | None:
    """The top of the working tree that holds the folder. Needs no git."""
    return next((top for top in (folder, *folder.parents) if os.path.lexists(top / ".git")), None)


def head(folder: Path) -> Head | None:
    """None outside a repository."""
    if find_top(folder) is None or not _ask(folder, "rev-parse", "--git-dir"):
        return None
    branch = _ask(folder, "symbolic-ref", "--quiet", "HEAD").strip().removeprefix("refs/heads/")
    return Head(branch, _ask(folder, "rev-parse", "--quiet", "--verify", "HEAD").strip())


def tracked_paths(folder: Path) -> set[str]:
    """What the index holds below the folder, with the folders that lead there."""
    paths: set[str] = set()
    for path in _ask(folder, "ls-files", "-z").split("\0"):
        while path and path not in paths:
            paths.add(path)
            path = path.rpartition("/")[0]
    return paths


def exclude_files(top: Path) -> list[Path]:
    """The user's and the repository's ignore files outside the tree, the weaker first."""
    own = _ask(top, "rev-parse", "--git-path", "info/exclude").removesuffix("\n")
    if not own:
        return []
    users = _ask(top, "config", "--path", "core.excludesFile").removesuffix("\n")
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return [top / (users or os.path.join(config, "git", "ignore")), top / own]


def _ask(folder: Path, *arguments: str) -> str:
    """Git's answer, which is empty where it has none or finds no repository."""
    environment = {k: v for k, v in os.environ.items() if k not in _REPOSITORY_VARIABLES}
    try:
        result = subprocess.run(
            # A repository's configuration may name a program as its monitor.
            ["git", "-C", folder, "-c", "core.fsmonitor=", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**environment, "LC_ALL": "C"},
            timeout=_DEADLINE_SECONDS,
        )
    except OSError as error:
        raise GitFailed(f"Git cannot be run ({error.strerror}). Install it.") from None
    except subprocess.TimeoutExpired:
        raise GitFailed("Git did not answer. Check that `git status` works there.") from None
    if result.returncode in (0, 1) or b"not a git repository" in result.stderr:
        return os.fsdecode(result.stdout)
    said = result.stderr.decode(errors="replace").strip().partition("\n")[0]
    raise GitFailed(f"Git says {said!r}. Check that `git status` works there.")
