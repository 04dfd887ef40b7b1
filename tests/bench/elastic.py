"""From a rented machine's first open port to its job. The machines are the example provider's."""

import re
import tempfile

from tests.bench.figures import median_of
from tests.bench.tasks import STAMP
from tests.support.provider import ExampleProvider, RentedFleet
from tests.support.system import task

# Long enough for the gateway's pause between tries to be at its longest.
BOOT_SECONDS = 4


def measure(system):
    with (
        tempfile.TemporaryDirectory(prefix="skerry-machines-") as folder,
        ExampleProvider(folder, boot_seconds=BOOT_SECONDS) as provider,
    ):
        system.down()
        system.configure(provider.config)
        system.up()
        waits = [one_machine(system, provider) for _ in range(7)]
    yield median_of("A new machine reachable, to its job running", waits, "s", 3)


def one_machine(system, provider):
    """The machine and the job each say when, so that no part of Skerry times itself."""
    with RentedFleet(system, provider, nodes="0..1", idle_duration="1h"):
        run = system.finish(system.client.apply_run(task(STAMP)))
        (machine,) = provider.machines().values()
        reachable = re.search(r"Listening since (\S+)", (machine / "console.log").read_text())
        return float(system.log(run)) - float(reachable[1])
