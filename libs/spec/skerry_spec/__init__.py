"""Configuration files to spec messages, and their validation."""

from importlib import import_module
from typing import TYPE_CHECKING

from skerry_spec.problems import Problem, SpecError

__all__ = [
    "Document",
    "Overrides",
    "Problem",
    "Spec",
    "SpecError",
    "check_applicable",
    "format_gpu",
    "format_range",
    "format_resources",
    "parse_gpu",
    "parse_resources",
    "read_file",
    "read_text",
    "redact",
    "to_yaml",
    "validate",
]

if TYPE_CHECKING:
    from skerry_spec.applicable import check_applicable
    from skerry_spec.documents import Document
    from skerry_spec.files import read_file, read_text
    from skerry_spec.formats import format_gpu, format_range, format_resources
    from skerry_spec.gpu_requests import parse_gpu
    from skerry_spec.kinds import Spec
    from skerry_spec.overrides import Overrides
    from skerry_spec.printing import to_yaml
    from skerry_spec.redaction import redact
    from skerry_spec.resource_flags import parse_resources
    from skerry_spec.validation import validate
else:
    _MODULES = {
        "Document": "documents",
        "Overrides": "overrides",
        "Spec": "kinds",
        "check_applicable": "applicable",
        "format_gpu": "formats",
        "format_range": "formats",
        "format_resources": "formats",
        "parse_gpu": "gpu_requests",
        "parse_resources": "resource_flags",
        "read_file": "files",
        "read_text": "files",
        "redact": "redaction",
        "to_yaml": "printing",
        "validate": "validation",
    }

    def __getattr__(name: str) -> object:
        # Loaded on first use: a command that only formats a size should not pay for PyYAML.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return globals()[name]
