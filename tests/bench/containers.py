"""What Skerry adds to the start of a container, against `docker run` on the same engine."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.bench.figures import Figure
from tests.support.docker import running_docker
from tests.support.fleets import SshFleet
from tests.support.sshd import Sshd
from tests.support.system import task

WORK = "A container's start, beyond docker run"


def measure(system):
    with (
        running_docker() as docker,
        Sshd(env={"DOCKER_HOST": docker.host}) as host,
        SshFleet(system, host, runtime="docker"),
        tempfile.TemporaryDirectory() as folder,
    ):
        volumes = [{"instance_path": folder, "path": "/out"}]
        by_hand = ["docker", "-H", docker.host, "run", "--rm", "-v", f"{folder}:/out", docker.image]

        def milliseconds_until_running(start):
            began = time.time()
            start()
            stamp = Path(folder, "ran")
            ran = stamp.stat().st_mtime
            stamp.unlink()
            return (ran - began) * 1000

        def ours():
            system.run(task("touch /out/ran", image=docker.image, volumes=volumes))

        def theirs():
            subprocess.run([*by_hand, "sh", "-c", "touch /out/ran"], check=True)

        pairs = [list(map(milliseconds_until_running, (ours, theirs))) for _ in range(20)]
        skerry, plain = map(statistics.median, zip(*pairs, strict=True))
        yield Figure(
            WORK, skerry - plain, "ms", 150, f"medians of 20: {skerry:.0f} and {plain:.0f}"
        )
