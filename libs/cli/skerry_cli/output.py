"""Data goes to standard output; progress, warnings, errors and questions to standard error."""

import contextlib
import io
import json
import os
import select
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TextIO

import click

from skerry_cli.exit_codes import BAD_USAGE
from skerry_cli.text import printable, width
from skerry_spec import Problem

if TYPE_CHECKING:
    from google.protobuf.message import Message


class BadInput(click.ClickException):
    """A mistake of the user's for which `--help` is no remedy."""

    exit_code = BAD_USAGE


@dataclass(frozen=True)
class Screen:
    """What a stream can show. `columns` is None when it is not a terminal."""

    columns: int | None = None
    colours: bool = False
    encoding: str = "utf-8"

    @classmethod
    def of(cls, stream: TextIO) -> "Screen":
        if not stream.isatty():
            return cls(encoding=stream.encoding)
        colours = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        return cls(os.get_terminal_size(stream.fileno()).columns or 80, colours, stream.encoding)

    def paint(self, text: str, colour: str | None = None, *, bold: bool = False) -> str:
        if not self.colours or not text or not (colour or bold):
            return text
        return click.style(text, fg=colour, bold=bold or None)


def prepare_streams() -> None:
    """Make writing text safe on any terminal, and with a stream closed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 - open until exit
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def discard_unwritten() -> None:
    """After a failed write, keep Python from trying it again, noisily, at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def show(lines: Iterable[str]) -> None:
    """Print lines that are already safe to show on standard output."""
    write_bytes(_encoded(lines, sys.stdout), sys.stdout)


def show_json(value: "Message | dict[str, Any]") -> None:
    """Print a message, or a dictionary that holds messages, as proto3 JSON."""
    from google.protobuf.json_format import MessageToDict

    def plain(message: "Message") -> dict[str, Any]:
        return MessageToDict(
            message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
        )

    show([json.dumps(value, indent=2, default=plain)])


def write_bytes(data: bytes, stream: TextIO) -> None:
    """Write exact bytes, with no buffer in between."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(stream.fileno(), rest) :]
        except BlockingIOError:
            # Another process that shares the pipe or terminal has made it non-blocking.
            select.select([], [stream], [])


def tell(lines: Iterable[str]) -> None:
    """Print lines that are already safe to show on standard error."""
    # With nowhere to report to, the work and the exit code still matter.
    with contextlib.suppress(OSError):
        write_bytes(_encoded(lines, sys.stderr), sys.stderr)


def overwrite(line: str) -> None:
    """Replace the terminal's unfinished line with one that is already safe to show."""
    blank = " " * ((Screen.of(sys.stderr).columns or 1) - 1 - width(line))
    # The cursor rests at the start, so that a warning in between covers the line.
    with contextlib.suppress(OSError):
        write_bytes(f"\r{line}{blank}\r".encode(sys.stderr.encoding), sys.stderr)


def note(message: str, colour: str | None = None) -> None:
    """Say one line on standard error."""
    screen = Screen.of(sys.stderr)
    tell([screen.paint(printable(message), colour)])


def warn(message: str) -> None:
    _announce("Warning:", "yellow", message)


def error(message: str) -> None:
    _announce("Error:", "red", message)


def warnings(problems: Iterable[Problem]) -> None:
    for problem in problems:
        warn(printable(str(problem)))


def errors(problems: Iterable[Problem]) -> None:
    for problem in problems:
        error(printable(str(problem)))


def require_terminal(action: str) -> None:
    """Refuse early if there is nobody to ask."""
    if not sys.stdin.isatty():
        raise BadInput(f"There is no terminal to ask on. Add -y to {action} without asking.")


def prompt(question: str) -> None:
    click.echo(printable(question), nl=False, err=True)


def confirm(question: str) -> bool:
    prompt(f"{question} [y/N] ")
    answer = sys.stdin.readline()
    if not answer.endswith("\n"):
        tell([""])
    return answer.strip().lower() in ("y", "yes")


def _announce(label: str, colour: str, message: str) -> None:
    first, *rest = map(printable, message.rstrip("\n").split("\n"))
    tell([f"{Screen.of(sys.stderr).paint(label, colour, bold=True)} {first}", *rest])


def _encoded(lines: Iterable[str], stream: TextIO) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode(stream.encoding, "backslashreplace")
