"""The local files and repos that a spec names. Cheap to import."""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from skerry.errors import InputError

if TYPE_CHECKING:
    from skerry.runs.v1.spec_pb2 import FileMapping, Repo, RunSpec

Stage = Literal["packing", "uploading", "skipped", "done"]


class Progress(NamedTuple):
    """How far one entry has come. Its last stage is `done`, or `skipped` if the server had it."""

    label: str
    stage: Stage
    done_bytes: int
    total_bytes: int


class LocalInput(NamedTuple):
    field: str
    entry: FileMapping | Repo
    # With no symbolic link left in it.
    path: Path
    is_folder: bool
    is_repo: bool

    def locate(self, member: str) -> str:
        return os.path.join(self.path, member) if member else str(self.path)

    def refusal(self, problem: str) -> InputError:
        return _refusal(self.field, self.entry, problem)

    def unreadable(self, member: str, error: OSError) -> InputError:
        """The refusal for something that could not be read, at `member` below the input."""
        if not member:
            return self.refusal(f"it cannot be read ({error.strerror}). Check its permissions.")
        return self.refusal(
            f"{member!r} in it cannot be read ({error.strerror}). "
            "Check its permissions, or list it in .skerryignore."
        )


def check_inputs(spec: RunSpec, base: Path) -> None:
    """Raise InputError if a local file or repo cannot be sent. Needs no server."""
    find_inputs(spec, base)


def find_inputs(spec: RunSpec, base: Path) -> list[LocalInput]:
    """The spec's local entries, checked, in the order in which a job gets them."""
    found = []
    for index, repo in enumerate(spec.repos):
        if repo.local_path:
            found.append(local := _locate(f"repos[{index}]", repo, base, is_repo=True))
            if not local.is_folder:
                raise local.refusal("a repo must be a folder. List a single file under `files`.")
            if repo.branch or repo.hash:
                _check_revision(local, repo)
    for index, file in enumerate(spec.files):
        if file.local_path:
            found.append(_locate(f"files[{index}]", file, base, is_repo=False))
    return found


def _locate(field: str, entry: FileMapping | Repo, base: Path, is_repo: bool) -> LocalInput:
    try:
        written = os.path.join(base.absolute(), os.path.expanduser(entry.local_path))
        mode = os.stat(written).st_mode
    except (FileNotFoundError, NotADirectoryError, ValueError):
        where = os.path.abspath(os.path.join(base, os.path.expanduser(entry.local_path)))
        raise _refusal(field, entry, f"there is nothing at {where!r}. Correct the path.") from None
    except OSError as error:
        problem = f"it cannot be read ({error.strerror}). Check the path and its permissions."
        raise _refusal(field, entry, problem) from None

    local = LocalInput(field, entry, Path(written).resolve(), stat.S_ISDIR(mode), is_repo)
    if not local.is_folder and not stat.S_ISREG(mode):
        raise local.refusal("it is a socket, pipe or device. Name a file or a folder.")
    if not os.access(written, os.R_OK | (os.X_OK if local.is_folder else 0)):
        raise local.refusal("it cannot be read (Permission denied). Check its permissions.")
    return local


def _check_revision(local: LocalInput, repo: Repo) -> None:
    from skerry import git

    remedy = "A local repo is sent as it is: check that out, remove `{}`, or give the repo's URL."
    key = "branch" if repo.branch else "hash"
    try:
        head = git.head(local.path)
    except git.GitFailed as failure:
        raise local.refusal(f"its `{key}` cannot be checked. {failure}") from None
    if head is None:
        raise local.refusal(f"it is not a git repository, so it has no `{key}`. Remove that key.")
    if repo.branch and repo.branch != head.branch:
        current = f"the branch {head.branch!r}" if head.branch else "no branch"
        raise local.refusal(f"it is on {current}, not {repo.branch!r}. {remedy.format('branch')}")
    if not head.commit.startswith(repo.hash.lower()):
        current = f"the commit {head.commit[:12]}" if head.commit else "no commit"
        raise local.refusal(f"it is at {current}, not {repo.hash!r}. {remedy.format('hash')}")


def _refusal(field: str, entry: FileMapping | Repo, problem: str) -> InputError:
    return InputError(f"Cannot send {entry.local_path!r}: {problem}", field)
