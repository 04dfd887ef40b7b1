"""`buf breaking`: clients rely on all of the public protos, and replicas on the others' wire."""

import subprocess
import sys
from pathlib import Path

from tests.support.tools import REPOSITORY

BUF = Path(sys.executable).with_name("buf")
CONFIGURATIONS = ("buf.yaml", "buf.wire.yaml")


def record(image):
    command = [BUF, "build", "--exclude-source-info", "--output", image]
    subprocess.run(command, cwd=REPOSITORY, check=True)


def broken(image, tree=REPOSITORY):
    """How the tree's protos break those of the image, for people to read."""
    found = []
    for configuration in CONFIGURATIONS:
        command = [BUF, "breaking", "--against", image, "--config", configuration]
        done = subprocess.run(command, cwd=tree, capture_output=True, text=True)
        if done.returncode != 0:
            found += (done.stdout + done.stderr or f"buf exited {done.returncode}").splitlines()
    return list(dict.fromkeys(found))
