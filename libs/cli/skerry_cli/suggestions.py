"""Names from the server, for a shell to complete."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TYPE_CHECKING

from click.shell_completion import CompletionItem

from skerry.errors import SkerryError
from skerry_cli.session import connect

if TYPE_CHECKING:
    from skerry import Client

PATIENCE_SECONDS = 1.5
MOST_NAMES = 500

# A shell puts a suggestion on the command line unquoted.
_PLAIN_WORD = re.compile(r"[A-Za-z0-9_-]+")


def suggest(known: "Callable[[Client], Iterable[str]]", prefix: str) -> list[CompletionItem]:
    """The names that start with `prefix`, of those that arrive in time. A failure gives none."""
    names: dict[str, None] = {}
    with contextlib.suppress(SkerryError), connect(quiet=True) as client:
        # Closing the client ends a call that hangs or is being retried.
        deadline = threading.Timer(PATIENCE_SECONDS, client.close)
        deadline.start()
        try:
            for name in islice(known(client), MOST_NAMES):
                names[name] = None
        finally:
            deadline.cancel()
    return [
        CompletionItem(name)
        for name in names
        if name.startswith(prefix) and _PLAIN_WORD.fullmatch(name)
    ]
