"""Choosing what of a local input is sent, and checking that against the limits."""

import errno
import os
import stat
from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from skerry import git, ignore_rules
from skerry.ignore_rules import IgnoreFile
from skerry.inputs import LocalInput

# As many as a host unpacks.
MAX_ENTRIES = 200_000

_NAMED_IN_REFUSAL = 3

Kind = Literal["file", "folder", "link"]
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class Member(NamedTuple):
    # Below the input, with `/`. Empty for the input itself.
    path: str
    kind: Kind
    size: int


def select(local: LocalInput, base: Path, max_bytes: int) -> list[Member]:
    """List what to send, in the archive's order. Stops as soon as a limit is passed."""
    members = []
    total = 0
    try:
        for member in _Walk(local, base).members():
            members.append(member)
            total += member.size
            if total > max_bytes:
                raise local.refusal(describe_excess(members, max_bytes))
            if len(members) > MAX_ENTRIES:
                raise local.refusal(_describe_crowd(members))
    except git.GitFailed as failure:
        raise local.refusal(f"its tracked files cannot be listed. {failure}") from None
    return members


def describe_excess(members: list[Member], max_bytes: int) -> str:
    problem = f"it is larger than the server's upload limit of {_size(max_bytes)}."
    remedy = "have the job download large data, or raise `upload_limit` on the server."
    if len(members) == 1:
        return f"{problem} Leave it out and {remedy}"
    sizes: Counter[str] = Counter()
    for member in members[1:]:
        sizes[_first_step(member)] += member.size
    largest = (f"{name!r} ({_size(size)})" for name, size in sizes.most_common(_NAMED_IN_REFUSAL))
    return (
        f"{problem} The largest so far: {', '.join(largest)}. "
        f"List what the job does not need in .skerryignore, {remedy}"
    )


def _describe_crowd(members: list[Member]) -> str:
    counts = Counter(map(_first_step, members[1:])).most_common(_NAMED_IN_REFUSAL)
    return (
        f"it has more than the limit of {MAX_ENTRIES:,} files and folders. The most so far: "
        f"{', '.join(f'{name!r} ({count:,})' for name, count in counts)}. "
        "List what the job does not need in .skerryignore."
    )


def _first_step(member: Member) -> str:
    name, slash, _ = member.path.partition("/")
    return name + ("/" if slash or member.kind == "folder" else "")


def _size(count: int) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= scale:
            return f"{round(count / scale, 1):g} {unit}"
    return f"{count} bytes"


@dataclass(frozen=True)
class _Scope:
    """What holds in one folder. Paths start at the highest folder whose rules count."""

    git_files: tuple[IgnoreFile, ...] = ()
    skerry_files: tuple[IgnoreFile, ...] = ()
    tracked: Set[str] = frozenset()
    # In an ignored folder that is entered for the sake of its tracked files.
    only_tracked: bool = False

    def admit(self, path: str, is_folder: bool) -> "_Scope | None":
        """None if the entry is left out, and otherwise what holds below it."""
        ignored = ignore_rules.verdict(self.skerry_files, path, is_folder)
        if ignored is not None:
            return None if ignored else replace(self, only_tracked=False)
        if not self.only_tracked and not ignore_rules.verdict(self.git_files, path, is_folder):
            return self
        return replace(self, only_tracked=True) if path in self.tracked else None


class _Walk:
    def __init__(self, local: LocalInput, base: Path) -> None:
        self._local = local
        self._top = git.find_top(local.path) or base.resolve()
        if not local.path.is_relative_to(self._top):
            self._top = local.path
        self._steps = local.path.relative_to(self._top).parts
        self._prefix = "".join(f"{step}/" for step in self._steps)

    def members(self) -> Iterator[Member]:
        if itself := self._examine(""):
            yield itself
        if not self._local.is_folder:
            return
        # A stack, since folders may nest deeper than Python's calls.
        pending = self._list(self._prefix, self._inherited())
        while pending:
            path, is_folder, scope = pending.pop()
            inner = scope.admit(path, is_folder)
            if inner is not None and (member := self._examine(path[len(self._prefix) :])):
                yield member
                if member.kind == "folder":
                    pending += self._list(f"{path}/", inner)

    def _inherited(self) -> _Scope:
        """What the folders above the input have to say."""
        scope = _Scope()
        if not self._steps:
            return scope
        for depth in range(len(self._steps)):
            scope = self._enter("".join(f"{step}/" for step in self._steps[:depth]), scope)
        named = self._prefix.removesuffix("/")
        return replace(
            scope,
            git_files=tuple(ignore_rules.sparing(scope.git_files, named)),
            skerry_files=tuple(ignore_rules.sparing(scope.skerry_files, named)),
        )

    def _list(self, folder: str, scope: _Scope) -> list[tuple[str, bool, _Scope]]:
        """The folder's entries, last first."""
        try:
            with os.scandir(self._top / folder) as entries:
                found = {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
        except OSError as error:
            raise self._local.unreadable(folder[len(self._prefix) :], error) from None
        if not found.keys().isdisjoint((".git", ".gitignore", ".skerryignore")):
            scope = self._enter(folder, scope)
        names = sorted(found.keys() - {".git"}, key=os.fsencode, reverse=True)
        return [(folder + name, found[name], scope) for name in names]

    def _enter(self, folder: str, scope: _Scope) -> _Scope:
        here = self._top / folder
        if os.path.lexists(here / ".git"):
            # Git's rules stop at the edge of a repository.
            scope = _Scope(skerry_files=scope.skerry_files)
            if self._local.is_repo:
                tracked = {folder + path for path in git.tracked_paths(here)}
                excludes = self._read(folder, *git.exclude_files(here))
                scope = replace(scope, git_files=excludes, tracked=tracked)
        # Git does not read a .gitignore that is a symbolic link.
        gitignore = [] if os.path.islink(here / ".gitignore") else [here / ".gitignore"]
        return replace(
            scope,
            git_files=scope.git_files + self._read(folder, *gitignore),
            skerry_files=scope.skerry_files + self._read(folder, here / ".skerryignore"),
        )

    def _read(self, folder: str, *files: Path) -> tuple[IgnoreFile, ...]:
        try:
            contents = [file.read_bytes() for file in files if os.path.isfile(file)]
        except OSError as error:
            # Going on would send what the file is there to hold back.
            raise self._local.refusal(
                f"the ignore file {str(error.filename)!r} cannot be read ({error.strerror}). "
                "Check its permissions."
            ) from None
        return tuple(IgnoreFile(folder, ignore_rules.parse(content)) for content in contents)

    def _examine(self, below: str) -> Member | None:
        """None for a socket, a pipe or a device."""
        location = self._local.locate(below)
        try:
            status = os.lstat(location)
            kind = _KINDS.get(stat.S_IFMT(status.st_mode))
            if kind == "file" and not os.access(location, os.R_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        except OSError as error:
            raise self._local.unreadable(below, error) from None
        return Member(below, kind, status.st_size if kind == "file" else 0) if kind else None
