"""The servers that a home knows by name: its own, and those of `skerry login`."""

import re
from dataclasses import replace
from pathlib import Path

from skerry.errors import SettingsError
from skerry.home import (
    CREDENTIALS_FILE,
    Credentials,
    read_credentials_file,
    write_credentials_file,
    write_private,
)

# The server of `skerry up`.
LOCAL = "local"
_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,99}")


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise SettingsError(
            f"{name!r} is not a server's name. Use up to 100 lowercase letters, digits, dots and "
            "dashes. `skerry servers` lists those that you have."
        )
    return name


class Servers:
    """Each is a file of its own, so commands that run at once lose nothing of each other's."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._folder = home / "servers"
        self._current = self._folder / "current"

    def file_of(self, name: str) -> Path:
        if name == LOCAL:
            return self._home / CREDENTIALS_FILE
        return self._folder / f"{checked_name(name)}.json"

    def names(self) -> list[str]:
        stems = {path.stem for path in self._folder.glob("*.json")} - {LOCAL}
        own = [LOCAL] if self.file_of(LOCAL).exists() else []
        return own + sorted(filter(_NAME.fullmatch, stems))

    def current(self) -> str:
        try:
            name = self._current.read_text(errors="replace").strip() or LOCAL
        except (FileNotFoundError, NotADirectoryError):
            return LOCAL
        except OSError as error:
            raise SettingsError(f"Cannot read {self._current}: {error.strerror}.") from None
        if not _NAME.fullmatch(name):
            raise SettingsError(f"{self._current} is damaged. Run `skerry servers use NAME`.")
        return name

    def read(self, name: str) -> Credentials | None:
        try:
            return read_credentials_file(self.file_of(name))
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            writer = "skerry up" if name == LOCAL else "skerry login"
            raise SettingsError(
                f"Cannot read the credentials in {self.file_of(name)}: {cause}. "
                f"`{writer}` writes them; or set SKERRY_ADDRESS and SKERRY_TOKEN."
            ) from None

    def readable(self) -> dict[str, Credentials]:
        """One damaged file must not stand in the way of the other servers."""
        found = {}
        for name in self.names():
            try:
                if credentials := self.read(name):
                    found[name] = credentials
            except SettingsError:
                continue
        return found

    def save(self, name: str, credentials: Credentials) -> None:
        """The authority's certificate is copied, so its file need not stay."""
        self._create_folder()
        copy = self.file_of(name).with_suffix(".crt")
        if credentials.ca_file:
            write_private(copy, Path(credentials.ca_file).read_bytes())
            credentials = replace(credentials, ca_file=copy.name)
        write_credentials_file(self.file_of(name), credentials)
        if not credentials.ca_file:
            copy.unlink(missing_ok=True)

    def use(self, name: str) -> None:
        self._create_folder()
        write_private(self._current, f"{name}\n".encode())

    def forget(self, name: str) -> None:
        if self.current() == name:
            self._current.unlink(missing_ok=True)
        for suffix in (".json", ".crt"):
            self.file_of(name).with_suffix(suffix).unlink(missing_ok=True)

    def _create_folder(self) -> None:
        for folder in (self._home, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
