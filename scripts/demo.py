"""`make demo`: run examples/hello.yml on a Skerry of its own, and leave nothing behind."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLE_PRICE = "1.20"
NEXT_STEPS = """
What to try next:
  source .venv/bin/activate
  skerry up --detach                  # start a Skerry that keeps its data
  skerry apply -f examples/hello.yml  # then change the file, and apply it again
  skerry ps -a                        # runs, with their durations and costs
  skerry down
"""


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="skerry-demo-") as home:
        Path(home, "config.yml").write_text(f"local_fleet: {{price: {EXAMPLE_PRICE}}}\n")
        try:
            show(home, "up", "--detach", "--port", "0")
            show(home, "apply", "-f", "examples/hello.yml", "-y")
            run = json.loads(skerry(home, "get", "hello", "--json", stdout=subprocess.PIPE))
        finally:
            show(home, "down")
    print(f"\nDuration  {float(run['duration'].removesuffix('s')):.2f}s")
    print(f"Cost      ${run['cost_usd']}, the task's share of this machine")
    print(f"          at an example price of ${EXAMPLE_PRICE} an hour. Nothing was really spent.")
    print(NEXT_STEPS, end="")


def show(home: str, *arguments: str) -> None:
    print(f"\n$ skerry {' '.join(arguments)}", flush=True)
    skerry(home, *arguments)


def skerry(home: str, *arguments: str, stdout: int | None = None) -> bytes:
    # Settings that point at another server must not reach the demo.
    own = ("SKERRY_ADDRESS", "SKERRY_TOKEN", "SKERRY_PROJECT", "SKERRY_DATABASE_URL")
    environment = {name: value for name, value in os.environ.items() if name not in own}
    command = [str(Path(sys.executable).with_name("skerry")), *arguments]
    done = subprocess.run(command, env={**environment, "SKERRY_HOME": home}, stdout=stdout)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


if __name__ == "__main__":
    main()
