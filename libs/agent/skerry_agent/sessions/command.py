"""What an `exec` session runs: its arguments, environment and terminal."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NamedTuple

from skerry_agent.sessions.channel import Refused

if TYPE_CHECKING:
    from skerry_agent.job_context import JobContext

_HARMLESS_NAME = re.compile(r"LANG|TERM|LC_[A-Z_]{1,32}")
# Without a slash, since a locale or a terminal type may be a path to load.
_HARMLESS_VALUE = re.compile(r"[A-Za-z0-9_.@+-]{1,128}")

# Many a /etc/profile replaces PATH, which would hide the image's or the job's own Python. So the
# login shell puts that PATH back in front, and then becomes the shell that the user talks to.
_LOGIN = """SKERRY_JOB_PATH="$PATH" exec "$0" -l -c '
[ "$PATH" = "$SKERRY_JOB_PATH" ] || PATH="$SKERRY_JOB_PATH:$PATH"
unset SKERRY_JOB_PATH
exec "$0"' "$0"
"""


class Command(NamedTuple):
    arguments: list[str]
    env: dict[str, str]
    # Columns and rows, if it has a terminal.
    size: tuple[int, int] | None


def command_of(request: dict[str, Any], job: JobContext) -> Command:
    text, tty, offered = request.get("command"), request.get("tty"), request.get("env") or {}
    if not (text is None or isinstance(text, str)) or "\0" in (text or ""):
        raise Refused("A command must be text without a NUL in it.")
    if not isinstance(offered, dict) or not (tty is None or isinstance(tty, dict)):
        raise Refused("The session's `env` and `tty` must be objects.")
    env = {"SHELL": job.shell, **job.env}
    if tty is not None:
        env["TERM"] = "xterm"
        offered = {**offered, "TERM": tty.get("term")}
    for name, value in offered.items():
        is_harmless = isinstance(value, str) and _HARMLESS_VALUE.fullmatch(value)
        if is_harmless and _HARMLESS_NAME.fullmatch(name):
            env[name] = value
    arguments = [job.shell, "-c", _LOGIN if text is None else text, job.shell]
    return Command(arguments, env, None if tty is None else terminal_size(tty))


def terminal_size(given: object) -> tuple[int, int]:
    """A client without a terminal of its own sends zeros."""

    def dimension(name: str, default: int) -> int:
        value = given.get(name) if isinstance(given, dict) else None
        return min(value, 0xFFFF) if isinstance(value, int) and value > 0 else default

    return dimension("columns", 80), dimension("rows", 24)
