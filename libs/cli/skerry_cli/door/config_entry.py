"""The entries that let a bare `ssh RUN` work: one file for each attached run."""

import os
import re
import stat
import sys
from contextlib import suppress
from pathlib import Path

from skerry.home import write_private
from skerry.runs.v1.runs_pb2 import Run
from skerry_cli import output
from skerry_cli.door.folder import locked, ssh_folder
from skerry_cli.door.openssh import Destination, quoted


class ConfigEntry:
    def __init__(self, run: Run, server: str | None) -> None:
        self._run = run
        self._server = server
        self._names: list[str] = []
        self._folder = ssh_folder("config.d")
        self._path = self._folder / f"{run.name}.{run.project}.{os.getpid()}.conf"
        self.host = run.name

    def write(self, destination: Destination) -> None:
        with locked():
            self._remove_orphans()
            self._names = self._names or self._free_names(destination)
            self.host = self._names[0]
            lines = [
                f"# Written by `skerry attach {self._run.name}`, which removes it when it ends.",
                f"Host {' '.join(self._names)}",
                *(f"    {name} {value}" for name, value in destination.options().items()),
            ]
            write_private(self._path, os.fsencode("\n".join([*lines, ""])))

    def _free_names(self, destination: Destination) -> list[str]:
        """Leave a name to the run of another project or server that has it."""
        ours = {f"User {destination.login}", f"HostKeyAlias {destination.host_key_alias}"}
        taken: set[str] = set()
        for path in self._folder.glob(f"{self._run.name}.*.conf"):
            with suppress(FileNotFoundError):
                lines = {line.strip() for line in path.read_text(errors="replace").splitlines()}
                if not ours <= lines:
                    taken.update(*(line.split()[1:] for line in lines if line.startswith("Host ")))
        full_name = f"{self._run.name}.{self._run.project}"
        if usual := [name for name in (self._run.name, full_name) if name not in taken]:
            return usual
        by_name = f"{full_name}.{self._server}"
        is_free = self._server and by_name not in taken
        return [by_name if is_free else f"{full_name}.{destination.host_key_alias}"]

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    def include(self) -> None:
        """Put an `Include` at the top of ~/.ssh/config, unless it has one."""
        # What Include might expand, in one version of OpenSSH or another, is matched by `?`.
        folder = re.sub(r"[*\[%$\\]", "?", self._folder.as_posix())
        line = f"Include {quoted(f'{folder}/*.conf')}"
        config = Path.home() / ".ssh" / "config"
        try:
            with locked():
                if _prepend(config, os.fsencode(line)):
                    output.note(f"Added this line at the top of {config}: {line}")
        except OSError as error:
            output.warn(
                f"Cannot change {config}: {error.strerror}. "
                f"For `ssh {self.host}` to work, put this line at its top: {line}"
            )

    def _remove_orphans(self) -> None:
        """A killed `attach` leaves its entry, which would hide a newer one."""
        for path in self._folder.glob("*.conf"):
            pid = path.stem.rpartition(".")[2]
            if sys.platform != "win32" and pid.isdecimal():
                try:
                    os.kill(int(pid), 0)
                except (OSError, OverflowError):
                    path.unlink(missing_ok=True)


def _prepend(config: Path, line: bytes) -> bool:
    config.parent.mkdir(mode=0o700, exist_ok=True)
    target = Path(os.path.realpath(config))  # It may be a link into the user's dotfiles.
    if not target.exists():
        write_private(target, line + b"\n")
        return True
    content, before = target.read_bytes(), target.stat()
    if line in map(bytes.strip, content.splitlines()):
        return False
    write_private(target, line + b"\n" + content, stat.S_IMODE(before.st_mode))
    if sys.platform != "win32":
        with suppress(PermissionError):
            os.chown(target, before.st_uid, before.st_gid)
    return True
