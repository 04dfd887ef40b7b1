"""A container's first process: a few lines of POSIX sh, which start the job and outlast it.

It gets the job's environment on standard input, so that the engine never stores that. The job's
output and errors share standard output, which keeps their order. Standard error carries these
lines to the runner:

    ready SHELL<tab>HOME    it waits for the environment, and the job has not begun
    no-shell                the image lacks the shell that was asked for
    oom                     the kernel killed a process for lack of memory
    exit CODE               the job's first process has ended
    left                    others of its processes are still there
"""

from __future__ import annotations

import re

SHELL = "/bin/sh"
SCRIPT_PATH = "/.skerry/script"
# From another process of the container, -1 is every process but the first.
TERMINATE = [SHELL, "-c", "kill -TERM -1"]

# The arguments are the shell to use, or "", and the command, or none for the script. Sessions'
# processes have no parent in the container, so they are not waited for. A process may fork and
# exit during one look at /proc, hence two.
_PROGRAM = rf"""
if ! skerry_shell=$(command -v "${{1:-bash}}"); then
  [ -z "$1" ] || {{ echo no-shell >&2; exit 127; }}
  skerry_shell={SHELL}
fi
shift
[ $# -gt 0 ] || set -- "$skerry_shell" {SCRIPT_PATH}
(
  printf 'ready %s\t%s\n' "$skerry_shell" "$HOME" >&2
  IFS= read -r skerry_exports || exit 125
  skerry_newline='
'
  exec </dev/null 2>&1
  eval "$skerry_exports"
  exec "$@"
)
code=$?
for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
  [ -r $file ] && while read -r line; do
    case $line in "oom_kill "[1-9]*) echo oom >&2; esac
  done <$file
done
echo "exit $code" >&2
has_child() {{
  for file in /proc/[0-9]*/stat; do
    read -r line <"$file" && case ${{line##*) }} in ?" 1 "*) return 0; esac
  done 2>/dev/null
  return 1
}}
while has_child || has_child; do
  echo left >&2
  sleep 0.05 2>/dev/null || [ $? -gt 128 ] || sleep 1
done
exit $code
"""

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Some shells refuse to set these.
_RESERVED = ("UID", "EUID", "PPID", "SHELLOPTS", "BASHOPTS", "BASH_VERSINFO", "OPTIND")


def command_line(shell: str, command: list[str]) -> list[str]:
    return [SHELL, "-c", _PROGRAM, "skerry", shell, *command]


def can_export(name: str) -> bool:
    return _NAME.fullmatch(name) is not None and name not in _RESERVED


def exports(env: dict[str, str]) -> bytes:
    """The line that sets these variables and lets the job begin."""
    words = (f"{name}={_quote(value)}" for name, value in env.items() if can_export(name))
    return f"export {' '.join(words)}\n".encode(errors="surrogatepass")


def _quote(value: str) -> str:
    return "'" + value.replace("'", "'\\''").replace("\n", "'\"$skerry_newline\"'") + "'"
