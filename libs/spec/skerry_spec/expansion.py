"""Expands the references that are settled when a file is read: `run.args` and `env.NAME`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec.problems import quote
from skerry_spec.references import ESCAPE_IT, OPENING, Reference, escape, parts_of
from skerry_spec.validation import MAX_SPEC_BYTES


class Place(NamedTuple):
    """A text of a spec that is a template in a file and final in the spec."""

    path: str
    text: str
    replace: Callable[[str], None]


def command_places(spec: RunSpec) -> Iterator[Place]:
    for key, commands in (("commands", spec.commands), ("init", spec.init)):
        for index, command in enumerate(commands):
            yield Place(f"{key}[{index}]", command, partial(commands.__setitem__, index))
    for index, probe in enumerate(spec.probes):
        yield _place(f"probes[{index}]", probe, "command")


def request_places(spec: RunSpec) -> Iterator[Place]:
    for index, probe in enumerate(spec.probes):
        yield _place(f"probes[{index}]", probe, "url")
        yield _place(f"probes[{index}]", probe, "body")
        for number, header in enumerate(probe.headers):
            yield _place(f"probes[{index}].headers[{number}]", header, "value")


def _place(path: str, message: Any, key: str) -> Place:
    return Place(f"{path}.{key}", getattr(message, key), partial(setattr, message, key))


class Expansion:
    """Expands the documents of one file."""

    def __init__(self, args: Sequence[str]) -> None:
        self.used_args = False
        self._args = args
        self._copied = 0

    def expand(self, spec: RunSpec, refuse: Callable[[str, str], None]) -> None:
        login = [_place("registry_auth", spec.registry_auth, k) for k in ("username", "password")]
        for places, expand in (
            (command_places(spec), self._command),
            (request_places(spec), self._request),
            (login, self._login),
        ):
            for place in places:
                if OPENING in place.text:
                    try:
                        place.replace(expand(place.text, spec.env))
                    except ValueError as error:
                        refuse(place.path, str(error))

    def _command(self, template: str, env: Mapping[str, str]) -> str:
        pieces: list[list[str]] = [[]]  # The text on each side of each reference.
        for part in parts_of(template):
            if isinstance(part, str):
                pieces[-1].append(part)
            elif part == ("run", "args"):
                self.used_args = True
                pieces.append([])
            else:
                raise ValueError(_not_in_a_command(part))
        texts = ["".join(piece) for piece in pieces]
        if not self._args:
            return "".join(texts)
        from skerry_spec.arguments import with_arguments  # Most files are read without any.

        return with_arguments(texts, self._args)

    def _request(self, template: str, env: Mapping[str, str]) -> str:
        parts = list(self._with_env(template, env))
        if any(isinstance(part, Reference) for part in parts):
            raise ValueError(
                "a probe's request can refer only to `${{ env.NAME }}`, and not to a secret, "
                f"even through `env`; for a secret use an `exec` probe, or {ESCAPE_IT}"
            )
        return "".join(map(str, parts))

    def _login(self, template: str, env: Mapping[str, str]) -> str:
        pieces: list[str] = []
        literal: list[str] = []
        for part in self._with_env(template, env):
            if isinstance(part, str):
                literal.append(part)
                continue
            before, literal = "".join(literal), []
            if not part.is_secret:
                known = "`${{ secrets.NAME }}` or `${{ env.NAME }}`"
                raise ValueError(f"has an unknown reference; use {known}, or {ESCAPE_IT}")
            if before.endswith("$"):
                raise ValueError(
                    "a `$` would escape the secret after it; put the `$` in the secret"
                )
            pieces += [escape(before), f"${{{{ secrets.{part.name} }}}}"]
        return "".join([*pieces, escape("".join(literal))])

    def _with_env(self, template: str, env: Mapping[str, str]) -> Iterator[str | Reference]:
        for part in parts_of(template):
            if isinstance(part, str) or part.scope != "env":
                yield part
            elif part.name not in env:
                raise ValueError(f"{quote(part.name)} is not in this run's `env`; add it there")
            else:
                self._copied += len(value := env[part.name])
                if self._copied > MAX_SPEC_BYTES:
                    raise ValueError("references expand to more than 1 MiB of text; use fewer")
                yield from parts_of(value)


def _not_in_a_command(reference: Reference) -> str:
    if reference.is_secret:
        variable = reference.name.upper().replace("-", "_")
        entry = f"{variable}=${{{{ secrets.{reference.name} }}}}"
        return (
            "a secret in a command would show in process lists; "
            f"put {quote(entry)} in `env`, and use {quote(f'${variable}')} here"
        )
    if reference.scope == "env":
        return f"the shell expands variables in a command; write {quote(f'${reference.name}')}"
    return f"has an unknown reference; a command can use `${{{{ run.args }}}}`, or {ESCAPE_IT}"
