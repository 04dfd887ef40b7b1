"""Someone who types the manual's commands into bash, and answers their questions."""

import os
import pty
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.system import SKERRY
from tests.support.tools import REPOSITORY, tool

# What would lead to another machine, or to a server that is not the test's.
_ELSEWHERE = re.compile(r"example\.com|:742\d\b|0\.0\.0\.0|skerry up(?!.*--port 0)")


def swapped(text, swaps):
    for old, new in swaps.items():
        assert old in text, f"the manual no longer says {old!r}"
        text = text.replace(old, str(new))
    return text


class Reader:
    """They work in a folder that has the repository's `examples`."""

    def __init__(self, system, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "examples").symlink_to(REPOSITORY / "examples")
        self._programs = folder / "bin"
        self._programs.mkdir()
        path = f"{self._programs}{os.pathsep}{os.environ['PATH']}"
        self.environment = system.environment | {"PATH": path}
        for program in (SKERRY, tool("curl"), tool("jq")):
            self.finds(program)

    def finds(self, program):
        (self._programs / Path(program).name).symlink_to(program)

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def types(self, script, swaps=None, without=(), hidden="hush"):
        """Returns all the output. `swaps` fills in what is theirs to choose, `without` names
        lines that they pass over, and `hidden` is what they type at a hidden prompt."""
        script = swapped(script, {**(swaps or {}), **{line: f"# {line}" for line in without}})
        assert not _ELSEWHERE.search(re.sub(r"(?m)(^| )# .*", "", script)), script
        return self._run(["bash", "-euo", "pipefail", "-c", script], hidden)

    def runs_python(self, program, swaps=None):
        program = swapped(program, swaps or {})
        assert not _ELSEWHERE.search(program), program
        return self._run([sys.executable, "-c", program], "")

    def _run(self, command, hidden):
        keyboard, terminal = pty.openpty()
        with (
            open(keyboard, "wb", 0) as keys,
            open(terminal, "rb", 0) as stdin,
            tempfile.TemporaryFile() as stdout,
            subprocess.Popen(
                command,
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
                cwd=self.folder,
                env=self.environment,
                start_new_session=True,
            ) as shell,
        ):
            said = b""
            try:
                while piece := shell.stderr.read1():
                    said += piece
                    if said.endswith(b"[y/N] "):
                        keys.write(b"y\n")
                    elif said.endswith(b"(not shown): "):
                        keys.write(f"{hidden}\n".encode())
            except BaseException:
                os.killpg(shell.pid, signal.SIGKILL)
                raise
            shell.wait()
            stdout.seek(0)
            output = (said + stdout.read()).decode()
        assert shell.returncode == 0, output
        return output
