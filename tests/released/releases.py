"""The folder that is kept of each release, and what lies where in it."""

from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Release:
    folder: Path

    @property
    def version(self):
        return self.folder.name

    @property
    def protos(self):
        """A buf image of all of proto/."""
        return self.folder / "protos.binpb"

    @property
    def surface(self):
        return self.folder / "surface.txt"

    @property
    def backup(self):
        return self.folder / "skerry.backup"

    @property
    def answers(self):
        """What the API said just before that backup, and the tokens that asked."""
        return self.folder / "answers.json"

    @property
    def agents(self):
        """The folder of each host's agent, a little after that backup, and the agent itself."""
        return self.folder / "agents.tar.xz"


def releases():
    """Oldest first."""
    found = [Release(folder) for folder in FOLDER.glob("[0-9]*")]
    return sorted(found, key=lambda one: [int(part) for part in one.version.split(".")])
