"""Where each field of a document was written."""

import re
from dataclasses import dataclass, field
from typing import Final

from skerry_spec.problems import Problem

_LAST_STEP: Final = re.compile(r"[.\[]?[^.\[]*$")


@dataclass
class Places:
    source: str = ""
    lines: dict[str, int] = field(default_factory=dict)
    # A shorthand or a single value stands for fields that the file never names.
    abbreviated: set[str] = field(default_factory=set)
    # The fields that a command-line flag set, each with its flag.
    flags: dict[str, str] = field(default_factory=dict)

    def locate(self, path: str, message: str) -> Problem:
        for ancestor in lineage(path):
            if ancestor in self.flags:
                return Problem(self.flags[ancestor], message)
        written = next((ancestor for ancestor in lineage(path) if ancestor in self.lines), "")
        shown = written if written in self.abbreviated else path
        return Problem(shown, message, self.source, self.lines.get(written))


def lineage(path: str) -> list[str]:
    """`a.b[0]`, `a.b`, `a` and the document itself."""
    paths = [path]
    while paths[-1]:
        paths.append(_LAST_STEP.sub("", paths[-1], count=1))
    return paths
