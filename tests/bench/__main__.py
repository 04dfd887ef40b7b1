"""`make bench`. Name benchmarks to run only those: `python -m tests.bench tasks`."""

import os
import platform
import sys
import tempfile

import pytest

from tests.bench import (
    clouds,
    containers,
    costs,
    elastic,
    footprint,
    history,
    long_work,
    plans,
    replicas,
    scale,
    scheduler,
    services,
    ssh,
    tasks,
)
from tests.support.system import System

BENCHMARKS = {
    "tasks": tasks.measure,
    "footprint": footprint.measure,
    "plans": plans.measure,
    "ssh": ssh.measure,
    "containers": containers.measure,
    "scheduler": scheduler.measure,
    "elastic": elastic.measure,
    "clouds": clouds.measure,
    "services": services.measure,
    "long_work": long_work.measure,
    "costs": costs.measure,
    "replicas": replicas.measure,
    "scale": scale.measure,
    "history": history.measure,
}


def main():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed Skerry has its bytecode.
    chosen = sys.argv[1:] or list(BENCHMARKS)
    if unknown := set(chosen) - set(BENCHMARKS):
        sys.exit(f"No benchmark named {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}")
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {platform.machine()}\n")
    print(f"{'Work':<48}{'Measured':>12}{'Target':>12}")
    missed = False
    for name in chosen:
        with tempfile.TemporaryDirectory(prefix="skerry-bench-") as home, System(home) as system:
            try:
                for figure in BENCHMARKS[name](system):
                    print(figure, flush=True)
                    missed |= figure.fails
            except pytest.skip.Exception as reason:
                print(f"Skipped {name}: {reason}")
    sys.exit(missed)


if __name__ == "__main__":
    main()
