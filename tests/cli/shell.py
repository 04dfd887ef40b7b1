"""Runs `skerry` as a user does: as a process, on pipes or on a terminal."""

import contextlib
import os
import pty
import subprocess
import sys
import termios
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SKERRY = [sys.executable, "-m", "skerry_cli"]


@dataclass
class Result:
    code: int
    data: bytes
    err: str

    @property
    def out(self) -> str:
        return self.data.decode()


class Shell:
    def __init__(self, home: Path, folder: Path) -> None:
        self.home = home
        self.folder = folder
        ours = ("SKERRY_", "NO_COLOR", "PYTHONIOENCODING")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
        self.env |= {"SKERRY_HOME": str(home), "TERM": "xterm", "PYTHONUTF8": "1"}

    def run(self, *args: str | bytes, stdin: str | bytes = "", **env: str) -> Result:
        done = subprocess.run(
            [*SKERRY, *args],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            cwd=self.folder,
            env=self.env | env,
        )
        assert b"Traceback" not in done.stderr, done.stderr.decode()
        return Result(done.returncode, done.stdout, done.stderr.decode(errors="replace"))

    @contextlib.contextmanager
    def start(self, *args: str) -> Iterator[subprocess.Popen[bytes]]:
        with subprocess.Popen(
            [*SKERRY, *args],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=self.folder,
            env=self.env,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def on_terminal(self, *args: str, typed: str = "", after: str = "", **env: str) -> Result:
        """Run on a terminal of 80 columns, typing once it has shown `after`.

        The result's `data` is all that it showed.
        """
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, 80))
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        shown = b""
        with subprocess.Popen(
            [*SKERRY, *args], cwd=self.folder, env=self.env | env, **streams
        ) as process:
            os.close(theirs)
            # Linux reports the other side's closing as EIO.
            with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as screen:
                while after.encode() not in shown:
                    shown += screen.read(65536)
                os.write(ours, typed.encode())
                while piece := screen.read(65536):
                    shown += piece
        return Result(process.returncode, shown.replace(b"\r\n", b"\n"), "")
