import asyncio
import json
import subprocess
import sys

from skerry_chassis import stopping
from skerry_chassis.outages import keep_running
from tests.support.waiting import PATIENCE


async def test_a_task_in_a_group_ends_although_an_error_replaced_its_cancellation(monkeypatch):
    monkeypatch.setattr(stopping, "CANCEL_AGAIN_SECONDS", 0.01)
    begun, errors = asyncio.Event(), [ConnectionError()]

    async def step():
        try:
            begun.set()
            await asyncio.Event().wait()
        finally:
            if errors:
                raise errors.pop()

    async def group():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(keep_running("stepping", step))

    task = asyncio.create_task(group())
    await begun.wait()

    await stopping.cancel_for_good([task])

    assert task.cancelled() and not errors


_HANGS_AFTER_SIGTERM = """
import asyncio, signal, time
from skerry_chassis import stopping, telemetry

async def main():
    stop = stopping.stop_at_signal()
    signal.raise_signal(signal.SIGTERM)
    await stop.wait()
    time.sleep(600)

telemetry.configure_logging("runs")
stopping.STOP_SECONDS = 0.1
asyncio.run(main())
"""


def test_a_service_that_hangs_after_sigterm_says_so_and_exits():
    command = [sys.executable, "-c", _HANGS_AFTER_SIGTERM]

    done = subprocess.run(command, capture_output=True, timeout=PATIENCE)

    line = json.loads(done.stderr)
    assert (done.returncode, line["level"], line["activity"]) == (1, "error", "stopping")
    assert line["service"] == "runs"


def test_it_exits_although_nobody_reads_its_log():
    script = _HANGS_AFTER_SIGTERM.replace("time.sleep(600)", "stopping.log.info('x' * 2**21)")

    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as service:
        try:
            assert service.wait(PATIENCE) == 1
        finally:
            service.kill()
