"""Cloning a repository with the host's git."""

from __future__ import annotations

import contextlib
import os
import re
import select
import shutil
import subprocess
from pathlib import Path
from typing import IO, NamedTuple, cast

from skerry_agent import remote, shell
from skerry_agent.clock import boottime
from skerry_agent.host import STANDARD_PATH
from skerry_agent.protocol import Input
from skerry_agent.shell import StartFailed

DEADLINE_SECONDS = 600

_HASH = re.compile(r"[0-9A-Fa-f]{4,64}")
_KEPT_OUTPUT_BYTES = 8192
_QUOTED_LINES = 3
# A shorter value is more likely a word of git's own than a secret.
_SHORTEST_HIDDEN_VALUE = 6
# So is a word or two, unless its variable's name says otherwise.
_WORDS = re.compile(r"[A-Z]?[a-z]{1,14}(?: [a-z]{1,14})?")
_CREDENTIAL_NAME = re.compile(r"TOKEN|SECRET|PASS|PWD|KEY|AUTH(?!OR)|CRED", re.IGNORECASE)
# The environment keeps the credentials off the command line and out of .git/config.
_CREDENTIAL_HELPER = (
    '!f() { test "$1" != get || printf "username=%s\\npassword=%s\\n" '
    '"$SKERRY_GIT_USERNAME" "$SKERRY_GIT_PASSWORD"; }; f'
)
# These would turn git to a repository other than the new one.
_REPOSITORY_VARIABLES = (
    b"GIT_DIR",
    b"GIT_WORK_TREE",
    b"GIT_INDEX_FILE",
    b"GIT_COMMON_DIR",
    b"GIT_OBJECT_DIRECTORY",
)
_REMEDIES = {
    "No space left on device": "The host's disk is full. Free some space there.",
    "not found in upstream": "Check `branch`, and that it has been pushed.",
    "Host key verification failed": "Add the server to the host's known_hosts, or use https.",
}
_USUAL_REMEDY = "Check the URL, and that the host can reach it and has credentials for it."


class _Outcome(NamedTuple):
    succeeded: bool
    output: str


def clone(entry: Input, env: dict[str, str], folder: Path) -> None:
    """Make `folder` a working tree at the entry's branch or hash, with its submodules."""
    branch, commit = entry["branch"], entry["hash"]
    source = remote.parse(entry["url"])
    if branch.startswith("-") or not branch.isprintable():
        raise StartFailed(f"{branch!r} is not the name of a branch. Correct `branch`.")
    if commit and not _HASH.fullmatch(commit):
        raise StartFailed(f"{commit!r} is not a commit's hash. Give 4 to 64 hexadecimal digits.")

    folder.mkdir()
    git = _Git(source, env, folder, _credentials(source, env, branch))
    options = [f"--branch={branch}"] * bool(branch) + ["--no-checkout"] * bool(commit)
    git.do("clone", "--quiet", "--origin=origin", *options, "--", source.url, ".")
    if commit:
        git.do("checkout", "--quiet", "--detach", _fetch_commit(git, commit), "--")
    elif not git.has("HEAD"):
        raise StartFailed(
            f"{git.shown_url} is empty, or has no default branch. Push to it, or name a `branch`."
        )
    if (folder / ".gitmodules").exists():
        git.do("submodule", "--quiet", "update", "--init", "--recursive")


def _fetch_commit(git: _Git, commit: str) -> str:
    revision = f"{commit}^{{commit}}"
    # A server gives a commit by its full hash if it allows that; a pull request's has a ref.
    for wanted in (commit, "+refs/*:refs/fetched/*"):
        if git.has(revision):
            return revision
        git.run("fetch", "--quiet", "--no-recurse-submodules", "origin", wanted)
    if git.has(revision):
        return revision
    raise StartFailed(
        f"{git.shown_url} has no commit {commit}. Check `hash`, and that it has been pushed."
    )


def _credentials(source: remote.Remote, env: dict[str, str], branch: str) -> list[str]:
    """The values to hide in git's messages. What the spec shows anyway is not among them."""
    shown = f"{remote.without_credentials(source.url)} {branch}"
    named = [("PASSWORD", source.password), ("USER", source.username), *env.items()]
    return [
        value
        for name, value in named
        if len(value) >= _SHORTEST_HIDDEN_VALUE
        and (_CREDENTIAL_NAME.search(name) or not (_WORDS.fullmatch(value) or value in shown))
    ]


class _Git:
    def __init__(
        self, source: remote.Remote, env: dict[str, str], folder: Path, hidden: list[str]
    ) -> None:
        self.shown_url = remote.without_credentials(source.url)
        self._folder = folder
        self._deadline = boottime() + DEADLINE_SECONDS
        self._environment = _environment(source, env)
        self._hidden = hidden
        program = shutil.which("git", path=os.fsdecode(self._environment[b"PATH"]))
        if program is None:
            raise StartFailed(
                "The host has no git on the job's PATH, the standard one or the agent's. "
                "Install it there, or clone the repository yourself and name its folder."
            )
        self._command = [program]
        if source.site:
            # The empty value turns off the host's own helpers, which might store the password.
            key = f"credential.{source.site}.helper"
            self._command += ["-c", f"{key}=", "-c", f"{key}={_CREDENTIAL_HELPER}"]

    def has(self, revision: str) -> bool:
        return self.run("rev-parse", "--quiet", "--verify", revision).succeeded

    def do(self, *arguments: str) -> None:
        succeeded, output = self.run(*arguments)
        if succeeded:
            return
        remedy = next((r for sign, r in _REMEDIES.items() if sign in output), _USUAL_REMEDY)
        for value in sorted(self._hidden, key=len, reverse=True):
            output = output.replace(value, "***")
        lines = [line.strip() for line in remote.without_credentials(output).splitlines()]
        said = " ".join([line for line in lines if line][:_QUOTED_LINES])
        raise StartFailed(f"`git {arguments[0]}` of {self.shown_url} failed: {said!r}. {remedy}")

    def run(self, *arguments: str) -> _Outcome:
        process = subprocess.Popen(
            [*self._command, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self._folder,
            env=self._environment,
        )
        output = _listen(process, self._deadline)
        if process.returncode is None:
            # The runner ends what is left running.
            raise StartFailed(
                f"Cloning {self.shown_url} took more than {DEADLINE_SECONDS // 60} minutes. "
                "Check the host's network, or clone with `--depth 1` in `commands`."
            )
        return _Outcome(process.returncode == 0, output.decode(errors="replace"))


def _listen(process: subprocess.Popen[bytes], deadline: float) -> bytes:
    """The end of the output, once the process has exited or the deadline has passed."""
    output = b""
    with cast("IO[bytes]", process.stdout) as pipe:
        while boottime() < deadline:
            # An SSH master or a credential daemon may hold the pipe after git is gone.
            has_exited = process.poll() is not None
            if select.select([pipe], [], [], 0 if has_exited else 0.2)[0]:
                if not (data := os.read(pipe.fileno(), 65536)):
                    break
                output = (output + data)[-_KEPT_OUTPUT_BYTES:]
            if has_exited:
                break
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(max(0.0, deadline - boottime()))
    return output


def _environment(source: remote.Remote, env: dict[str, str]) -> dict[bytes, bytes]:
    # A repository from elsewhere must not name the host's own as its submodules.
    transports = [t for t in remote.TRANSPORTS if t != "file" or source.transport == "file"]
    # A job's own PATH need not have git, or the ssh that git runs.
    paths = (env.get("PATH"), STANDARD_PATH, os.environ.get("PATH"))
    fixed = {
        "PATH": ":".join(filter(None, paths)),
        "GIT_ALLOW_PROTOCOL": ":".join(transports),
        "GIT_TERMINAL_PROMPT": "0",
        "GCM_INTERACTIVE": "never",
        "LC_ALL": "C",
        "SKERRY_GIT_USERNAME": source.username,
        "SKERRY_GIT_PASSWORD": source.password,
    }
    environment = shell.environment({**env, **fixed})
    return {name: value for name, value in environment.items() if name not in _REPOSITORY_VARIABLES}
