"""A program that runs a service's package as `python -m` would, but starts it sooner."""

import gc
import runpy
import sys


def command(package: str) -> list[str]:
    return [sys.executable, "-P", "-m", "skerry_embedded.service_program", package]


if __name__ == "__main__":
    # Imports make many objects and little garbage. The chassis lowers this once it serves.
    gc.set_threshold(200_000)
    # structlog and httpx import it if they can, for terminals, which no service has.
    sys.modules["rich"] = None  # type: ignore[assignment]
    runpy.run_module(sys.argv[1], run_name="__main__")
