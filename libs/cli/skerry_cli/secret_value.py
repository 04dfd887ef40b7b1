"""Reads a secret's value from standard input. No message here quotes any of it."""

import contextlib
import os
import select
import sys
from collections.abc import Callable, Iterator

from skerry_cli import output
from skerry_cli.output import BadInput

MAX_BYTES = 64 * 1024

# Linux drops what is typed beyond this, without a sign.
_TERMINAL_LINE_BYTES = 4096
_PASTE_GAP_SECONDS = 0.05


def read_value(name: str) -> str:
    # Enough to see that the longest value and its CRLF are not the end.
    data = _typed(name) if sys.stdin.isatty() else sys.stdin.buffer.read(MAX_BYTES + 3)
    if data.endswith(b"\n"):
        data = data[:-1].removesuffix(b"\r")
    if not data:
        raise BadInput(
            "The value is empty. Give it on standard input, as in `skerry secret set NAME < FILE`."
        )
    if len(data) > MAX_BYTES:
        raise BadInput("The value is over the limit of 64 KiB.")
    try:
        value = data.decode()
    except UnicodeDecodeError:
        raise BadInput("The value is not UTF-8 text. Encode it first, as with `base64`.") from None
    if "\0" in value:
        raise BadInput(
            "The value has a NUL byte, which no variable can hold. "
            "Save it as UTF-8, or encode it first, as with `base64`."
        )
    return value


def _typed(name: str) -> bytes:
    return read_line_unseen(f"Value of {name} (not shown): ", _refuse_if_cut)


def read_line_unseen(prompt: str, check: Callable[[bytes], None] | None = None) -> bytes:
    """`check` is called while the rest of a paste is still waiting."""
    if sys.platform == "win32":
        from getpass import getpass

        return getpass(prompt).encode(errors="surrogatepass")
    with _unechoed(sys.stdin.fileno()):
        output.prompt(prompt)
        line = os.read(sys.stdin.fileno(), MAX_BYTES)
        if check:
            check(line)
    return line


def _refuse_if_cut(line: bytes) -> None:
    """A terminal passes on one short line at a time. Part of a pasted key is worse than none."""
    more_lines = line and select.select([sys.stdin], [], [], _PASTE_GAP_SECONDS)[0]
    if more_lines or len(line) >= _TERMINAL_LINE_BYTES:
        raise BadInput(
            "The prompt takes one short line. Give a longer value on standard input, "
            "as in `skerry secret set NAME < FILE`."
        )


@contextlib.contextmanager
def _unechoed(terminal: int) -> Iterator[None]:
    import termios

    before, hidden = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
    hidden[3] &= ~termios.ECHO
    termios.tcsetattr(terminal, termios.TCSANOW, hidden)
    try:
        yield
    finally:
        # Flushing keeps the rest of a pasted value from reaching the shell as commands.
        termios.tcsetattr(terminal, termios.TCSAFLUSH, before)
        output.tell([""])
