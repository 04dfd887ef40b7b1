"""`make demo`: a task and a rollout, on a Skerry of its own that leaves nothing behind."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import urlsplit

EXAMPLE_PRICE = "1.20"
# Any other could lead to another server, or to its database.
KEPT_SETTINGS = ("SKERRY_CACHE_DIR", "SKERRY_CONDA_CHANNEL", "SKERRY_DEBUG", "SKERRY_ENVOY")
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
            roll_out(home)
        finally:
            show(home, "down")
    print(f"\nThe task\nDuration  {float(run['duration'].removesuffix('s')):.2f}s")
    print(f"Cost      ${run['cost_usd']}, the task's share of this machine")
    print(f"          at an example price of ${EXAMPLE_PRICE} an hour. Nothing was really spent.")
    print(NEXT_STEPS, end="")


def roll_out(home: str) -> None:
    apply = ("apply", "-f", "examples/service.yml", "-y")
    show(home, *apply)
    url = urlsplit(
        json.loads(skerry(home, "get", "greeter", "--json", stdout=subprocess.PIPE))["url"]
    )
    token = skerry(home, "token", "print", stdout=subprocess.PIPE).decode().strip()
    answers: Counter[str] = Counter()
    is_over = threading.Event()

    def call() -> None:
        connection = HTTPConnection(url.netloc, timeout=30)
        while not is_over.wait(0.01):
            try:
                connection.request("GET", url.path, headers={"Authorization": f"Bearer {token}"})
                reply = connection.getresponse()
                words = reply.read().decode().split()
            except (OSError, HTTPException):
                answers["failed"] += 1
                connection.close()
                continue
            answers[words[0] if reply.status == 200 else "failed"] += 1

    caller = threading.Thread(target=call, daemon=True)
    caller.start()
    show(home, *apply, "-e", "GREETING=Ahoy")
    is_over.set()
    caller.join()
    print(f"\nRequests during that rollout: {answers['Hello']} got Hello, ", end="")
    print(f"{answers['Ahoy']} got Ahoy, and {answers['failed']} failed.")


def show(home: str, *arguments: str) -> None:
    print(f"\n$ skerry {' '.join(arguments)}", flush=True)
    skerry(home, *arguments)


def skerry(home: str, *arguments: str, stdout: int | None = None) -> bytes:
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in KEPT_SETTINGS or not name.startswith("SKERRY_")
    }
    command = [str(Path(sys.executable).with_name("skerry")), *arguments]
    done = subprocess.run(command, env={**environment, "SKERRY_HOME": home}, stdout=stdout)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


if __name__ == "__main__":
    main()
