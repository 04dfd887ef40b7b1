import json
import os
import socket
from pathlib import Path

import psutil
import pytest

from skerry_agent import protocol
from skerry_agent.host import Cgroups
from tests.agent.driver import NOW_US, input_of, new_id, start_of, until


def commands(*starts, **fields) -> dict:
    return {"now_us": NOW_US, "starts": starts, "stops": [], **fields}


def test_the_host_describes_itself(agent):
    host = agent.host()

    assert host.keys() == protocol.Host.__annotations__.keys()
    assert (host["protocol"], host["hostname"]) == (1, socket.gethostname())
    assert host["boot_id"] == Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    assert 1 <= host["cpus"] <= len(os.sched_getaffinity(0))
    assert 0 < host["memory_bytes"] <= psutil.virtual_memory().total
    assert host["disk_bytes"] == psutil.disk_usage(str(agent.folder)).total


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/a/b",
            {
                "a/b/cpu.max": "max 100000",
                "a/cpu.max": "250000 100000",
                "a/b/memory.max": "max",
                "memory.max": "4096",
            },
        ),
        (
            "2:cpu,cpuacct:/a\n1:memory:/not/mounted/here",
            {
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "cpu/a/cpu.cfs_quota_us": "250000",
                "cpu/a/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "4096",
            },
        ),
    ],
)
def test_cgroup_limits_are_found_at_any_level(tmp_path, membership, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")

    cgroups = Cgroups(tmp_path, membership)

    assert (list(cgroups.cpu_limits()), list(cgroups.memory_limits())) == ([2], [4096])


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("commands", None, "JSON"),
        ("commands", [], "body must be an object"),
        ("commands", {"starts": [], "stops": []}, "now_us is missing"),
        ("commands", commands(start_of("", attempt_id="../x")), "starts[0].attempt_id"),
        ("commands", commands(start_of("", env={"A": 1})), "starts[0].env"),
        ("commands", commands(start_of("", max_duration_ms=-1)), "max_duration_ms"),
        ("commands", commands(start_of("", inputs=[input_of(upload="../x")])), "inputs[0].upload"),
        ("commands", commands(start_of("", inputs=[input_of(if_exists=[])])), "if_exists"),
        ("uploads?digest=../x&size=1&offset=0", b"x", "digest"),
        (f"uploads?digest={'0' * 64}&size=1&offset=-1", b"x", "offset"),
        (f"uploads?digest={'0' * 64}&size=1&offset=0", b"xx", "within size"),
        ("commands", commands(*[start_of("")] * 201), "at most 200"),
        ("commands", commands(stops=[{"attempt_id": new_id(), "abort": 1}]), "stops[0].abort"),
        ("logs", {"max_bytes": 1, "reads": [{"attempt_id": new_id(), "offset": -1}]}, "offset"),
        ("forget", {"attempt_ids": [new_id() + "\n"]}, "attempt_ids[0]"),
    ],
)
def test_a_malformed_request_is_refused_and_the_connection_lives_on(agent, path, body, field):
    with agent.connect() as connection:
        status, reply = connection.call("POST", f"/v1/{path}", body)
        first_socket = connection.sock

        assert status == 400 and field in json.loads(reply)["error"]
        assert connection.call("GET", "/v1/nothing")[0] == 404
        assert connection.sock is first_socket


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (b"nonsense", b"400"),
        (b"POST /v1/logs HTTP/1.1\r\nContent-Length: 33554433", b"413"),
        (b"POST /v1/logs HTTP/1.1\r\nTransfer-Encoding: chunked", b"411"),
        (b"GET /v1/host HTTP/1.1\r\nX: " + b"x" * 20_000, b"431"),
    ],
    ids=["nonsense", "large body", "no length", "long header"],
)
def test_what_is_not_bounded_http_is_refused(agent, head, status):
    with agent.connect() as connection:
        connection.connect()
        connection.sock.sendall(head + b"\r\n\r\n")
        assert connection.sock.recv(4096).split()[1] == status


def test_a_replay_comes_in_bounded_lines_and_a_stalled_stream_holds_up_nobody(own_agent):
    descriptors = own_agent.shim().num_fds()
    ids = [new_id() for _ in range(1000)]

    with own_agent.events() as stalled:
        assert stalled.first_line == []
        for first in range(0, len(ids), 200):
            stops = [{"attempt_id": key, "abort": False} for key in ids[first : first + 200]]
            assert own_agent.send(stops=stops) == {}
        with own_agent.events() as fresh:
            assert [len(fresh.first_line), len(fresh.next_line())] == [500, 500]
        assert {key: stalled.exited(key) for key in ids} == fresh.states

    until(lambda: own_agent.shim().num_fds() <= descriptors)
