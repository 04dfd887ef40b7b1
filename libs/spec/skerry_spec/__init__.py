"""Configuration files to spec messages, and their validation."""

from importlib import import_module
from typing import TYPE_CHECKING

from skerry_spec.problems import Problem, SpecError

__all__ = ["Problem", "SpecError", "read_file", "read_specs", "validate"]

if TYPE_CHECKING:
    from skerry_spec.files import read_file, read_specs
    from skerry_spec.validation import validate
else:
    _MODULES = {"read_file": "files", "read_specs": "files", "validate": "validation"}

    def __getattr__(name: str) -> object:
        # Loaded on first use: a command that only formats a size should not pay for PyYAML.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return globals()[name]
