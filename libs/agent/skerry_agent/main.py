"""The zipapp's command line."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from skerry_agent.folder import Folder


def main(argv: list[str]) -> int:
    if len(argv) != 3 or argv[1] not in ("start", "stop", "shim", "runner"):
        print("Usage: python -I agent.pyz start|stop DIR", file=sys.stderr)
        return 2
    bundle, command, folder = Path(argv[0]), argv[1], Folder(Path(os.path.realpath(argv[2])))
    os.umask(0o022)
    # asyncio does without TLS if it must, which saves the shim memory and start-up time.
    sys.modules["ssl"] = None  # type: ignore[assignment]
    try:
        _run(command, folder, bundle)
    except (OSError, ImportError) as error:
        print(f"Skerry's agent in {folder.root} failed to {command}: {error}", file=sys.stderr)
        return 1
    return 0


def _run(command: str, folder: Folder, bundle: Path) -> None:
    # Each command imports only its own part, which keeps the forker small and its forks quick.
    if command == "start":
        from skerry_agent import startup

        print(startup.start(folder, bundle.read_bytes()))
    elif command == "stop":
        from skerry_agent import shutdown

        shutdown.stop(folder)
    elif command == "shim":
        from skerry_agent import shim

        shim.run(folder)
    else:
        from skerry_agent import forker

        forker.run(folder)
