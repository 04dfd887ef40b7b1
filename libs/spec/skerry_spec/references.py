"""`${{ … }}` in text, and the secrets that a spec refers to.

Env values and a registry's login are stored as templates: `${{ secrets.NAME }}` and the escape
`$${{` stay as written until an attempt starts. Every other text in a spec is final.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from skerry.metering.v1.budgets_pb2 import BudgetSpec
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec.kinds import Spec
from skerry_spec.problems import key_path

SECRET_NAME: Final = re.compile(r"[A-Za-z0-9_-]{1,200}")
OPENING: Final = "${{"
ESCAPE_IT: Final = "write `$${{` for a literal `${{`"

_TOKEN: Final = re.compile(r"\$\$\{\{|\$\{\{(?:[ \t]*([a-z]+)\.([A-Za-z0-9_-]+)[ \t]*\}\})?")


class Reference(NamedTuple):
    """`${{ scope.name }}`. Both are empty after a `${{` that starts no such thing."""

    scope: str
    name: str

    @property
    def is_secret(self) -> bool:
        return self.scope == "secrets" and SECRET_NAME.fullmatch(self.name) is not None


def parts_of(template: str) -> Iterator[str | Reference]:
    """The literal text and the references, in order."""
    position = 0
    for token in _TOKEN.finditer(template):
        yield template[position : token.start()]
        yield OPENING if token[0] == "$${{" else Reference(token[1] or "", token[2] or "")
        position = token.end()
    yield template[position:]


def escape(text: str) -> str:
    """The template that stands for exactly `text`."""
    return text.replace(OPENING, "$${{")


def templates(spec: Spec) -> Iterator[tuple[str, str]]:
    """The path and the text of each template that holds a `${{`."""
    if isinstance(spec, BudgetSpec):
        return
    for name in sorted(name for name, value in spec.env.items() if OPENING in value):
        yield key_path("env", name), spec.env[name]
    if isinstance(spec, RunSpec) and spec.HasField("registry_auth"):
        for key in ("username", "password"):
            if OPENING in (text := getattr(spec.registry_auth, key)):
                yield f"registry_auth.{key}", text


def secret_names(spec: Spec) -> dict[str, str]:
    """Each secret that the spec needs, with the first field that refers to it."""
    names: dict[str, str] = {}
    for field, template in templates(spec):
        for part in parts_of(template):
            if isinstance(part, Reference) and part.is_secret:
                names.setdefault(part.name, field)
    return names


def resolve_secrets(text: str, secrets: Mapping[str, str]) -> str:
    """The final text of a template. Raises KeyError for a secret that is not in `secrets`."""

    def replacement(token: re.Match[str]) -> str:
        if token[0] == "$${{":
            return OPENING
        return secrets[token[2]] if token[1] == "secrets" else token[0]

    return _TOKEN.sub(replacement, text) if OPENING in text else text
