"""Each byte arrives once and in order, or the gap is declared."""

import random
import re

import psutil
import pytest

from skerry.runs.v1 import runs_pb2 as api
from tests.support.system import PRICED, System, last_attempt, task
from tests.support.waiting import until

pytestmark = pytest.mark.journeys

MB = 2**20


def numbered_lines(count):
    return b"".join(b"%d\n" % number for number in range(1, count + 1))


def test_odd_bytes_come_back_exactly(system):
    run = system.run(task(r"printf 'a\377\376\000b\r\n10%%\r20%%\r\303'", r"printf '\251 end'"))

    assert system.skerry("logs", run.name).stdout == b"a\xff\xfe\0b\r\n10%\r20%\r\xc3\xa9 end"


def test_megabytes_of_random_bytes_come_back_exactly_from_any_offset(system, tmp_path):
    data = random.Random(1).randbytes(5 * MB + 3)
    (tmp_path / "data").write_bytes(data)

    run = system.run(task(f"cat {tmp_path}/data"))

    assert system.skerry("logs", run.name).stdout == data
    for offset in (1, MB + 17, len(data), len(data) + 1):
        chunks = system.client.stream_logs(run.id, offset=offset)
        assert b"".join(chunk.data for chunk in chunks) == data[offset:]


def test_output_written_during_a_stop_is_kept(system):
    run = system.start(task("trap 'printf saved; exit 3' TERM", "echo ready", "sleep 1000 & wait"))
    until(lambda: system.log(run))

    system.skerry("stop", run.name, "-y")

    assert system.skerry("logs", "-f", run.name).stdout == b"ready\nsaved"
    assert last_attempt(system.finish(run)).exit_code == 3


def check_the_gap(system, lines, limit):
    whole = numbered_lines(lines)
    run = system.run(task(f"seq {lines}"))
    system.skerry("logs", "-f", run.name)  # It returns when the last byte is stored.

    done = system.skerry("logs", run.name)

    chunks = list(system.client.stream_logs(run.id))
    assert all(whole.startswith(chunk.data, chunk.offset) for chunk in chunks)
    assert sum(len(chunk.data) + chunk.dropped_bytes for chunk in chunks) == len(whole)
    assert limit * 0.95 < len(done.stdout) <= limit
    head = limit // 2
    assert done.stdout[:head] == whole[:head]
    assert whole.endswith(done.stdout[head:])
    assert re.search(rb"dropped|limit", done.stderr)


def test_past_the_limit_the_gap_is_declared_and_both_ends_are_kept(tmp_path):
    with System(tmp_path, PRICED + "log_limit: 2MB\n") as system:
        check_the_gap(system, lines=1_500_000, limit=2 * MB)


@pytest.mark.faults
def test_the_default_limit_is_256_mib(system):
    check_the_gap(system, lines=40_000_000, limit=256 * MB)


@pytest.mark.parametrize("flood", [300 * MB, pytest.param(3000 * MB, marks=pytest.mark.faults)])
def test_a_flood_with_a_stalled_reader_leaves_memory_bounded(tmp_path, flood):
    with System(tmp_path, PRICED + "log_limit: 128MB\n") as system:
        parts = ("runs", "agent-gateway", "envoy", "shim")
        processes = [psutil.Process(system.pid(part)) for part in parts]
        before = [process.memory_info().rss for process in processes]
        run = system.start(task(f"yes | head -c {flood}", "sleep 1000"))

        # Nothing reads this pipe.
        with system.background("logs", "-f", run.name) as reader:
            assert reader.stdout.read(2) == b"y\n"
            until(lambda: list(system.client.stream_logs(run.id, offset=flood - 1)))

            assert system.run(task("true")).status == api.RUN_STATUS_DONE
            assert run.name.encode() in system.skerry("ps").stdout
            for part, process, start in zip(parts, processes, before, strict=True):
                assert process.memory_info().rss - start < 60 * MB, part
            assert psutil.Process(reader.pid).memory_info().rss < 100 * MB
