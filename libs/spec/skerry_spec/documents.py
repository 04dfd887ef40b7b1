"""One document of a configuration file, as it was understood."""

from dataclasses import dataclass, field

from skerry_spec.kinds import Spec
from skerry_spec.places import Places
from skerry_spec.problems import Problem


@dataclass(frozen=True)
class Document:
    spec: Spec = field(repr=False)  # It holds env values.
    warnings: tuple[Problem, ...] = ()
    _places: Places = field(default_factory=Places, repr=False, compare=False)

    def locate(self, field: str, message: str) -> Problem:
        """A problem with a field such as `files[0]`, at the line or the flag that set it."""
        return self._places.locate(field, message)
