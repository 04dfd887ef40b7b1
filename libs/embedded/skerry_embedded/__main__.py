"""The supervisor's process: `HOME LOCK_DESCRIPTOR detached|foreground`. `launch` starts it."""

import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from skerry_embedded import lock
from skerry_embedded.announcements import READY, greeting
from skerry_embedded.errors import ServerError
from skerry_embedded.layout import Home
from skerry_embedded.state import Plan
from skerry_embedded.supervisor import Supervisor


def release_caller(home: Home) -> None:
    """Tell the caller that the server is ready, and close the pipe that it is reading."""
    with suppress(BrokenPipeError):
        os.write(sys.stderr.fileno(), READY.encode())
    with home.log("supervisor").open("ab") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())


def greet(home: Home, plan: Plan) -> None:
    with suppress(OSError):
        print(f"{greeting(home, plan)} Ctrl-C stops it.", flush=True)


def main(root: str, lock_descriptor: str, mode: str) -> int:
    home = Home(Path(root))
    plan = Plan.load(home)
    lock.sign(int(lock_descriptor))
    os.chdir(home.run)
    detached = mode == "detached"
    on_ready = partial(release_caller, home) if detached else partial(greet, home, plan)
    try:
        Supervisor(home, plan).run(on_ready)
    except (ServerError, OSError) as error:
        print(error if detached else f"Error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
