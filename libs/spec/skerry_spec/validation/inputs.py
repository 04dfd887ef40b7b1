"""Files and repos. No message here quotes a URL, since it may hold a password."""

import re
from typing import Final

from skerry.runs.v1.spec_pb2 import FileMapping, Repo
from skerry_spec.validation import rules
from skerry_spec.validation.rules import Check, Violations

MAX_FILES: Final = 256

# Only the transports that fetch, and nothing that git could take for an option.
_URL: Final = re.compile(
    r"""
    (?:https?|ssh|git)://(?:[^/\s]*@)?(?:\w[\w.-]*|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?/\S*
    | \w[\w.-]*@\w[\w.-]*:[^\s-]\S*
    | (?:file://)?/.*
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NOT_IN_A_BRANCH: Final = re.compile(r"^[-/.]|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|[/.]$")


def _file(path: str, file: FileMapping) -> Violations:
    if not (file.upload and file.path):
        yield from rules.required(path, file, local_path="data.csv")
    yield from rules.fields(path, file, _PATHS)


def _repo(path: str, repo: Repo) -> Violations:
    is_local = bool(repo.local_path or repo.upload)
    if is_local and repo.url:
        yield f"{path}.url", "cannot go with `local_path`; keep only one"
    elif not is_local and not repo.url:
        yield f"{path}.url", "is missing; add a `url` to clone, or a `local_path` to upload"
    yield from rules.fields(path, repo, _REPO)


def _url(path: str, url: str) -> Violations:
    if len(url) > 4096 or not url.isprintable() or not _URL.fullmatch(url):
        forms = "`https://host/team/repo` or `git@host:team/repo`"
        yield path, f"is not a repository's URL; write {forms}, with any `/` in a password as `%2F`"


def _branch(path: str, branch: str) -> Violations:
    if len(branch) > 255 or _NOT_IN_A_BRANCH.search(branch):
        yield path, "is not a name that git allows for a branch; write one such as `main`"


_PATHS: Final[dict[str, Check]] = {"local_path": rules.any_path, "path": rules.any_path}
_REPO: Final[dict[str, Check]] = {
    **_PATHS,
    "url": _url,
    "branch": _branch,
    "hash": rules.matching(
        r"[0-9a-fA-F]{4,64}", "a commit's hash", "write 4 to 64 hex digits, or use `branch`"
    ),
}

INPUT_CHECKS: Final[dict[str, Check]] = {
    "files": rules.each(_file, most=MAX_FILES),
    "repos": rules.each(_repo, most=1),
}
