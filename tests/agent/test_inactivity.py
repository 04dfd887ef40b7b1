"""How a runner keeps its sessions: they count as activity, and end with the attempt."""

import contextlib
import json
import os
import socket
import zipfile

from skerry_agent import protocol
from skerry_agent.sessions import frames
from tests.agent.driver import PATIENCE

WAITS = "echo ready; sleep 600"


def enter(agent, attempt_id):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(PATIENCE)
    folder = os.open(agent.attempt_folder(attempt_id), os.O_PATH)
    connection.connect(f"/proc/self/fd/{folder}/{protocol.SESSION_SOCKET_NAME}")
    os.close(folder)
    request = json.dumps({"kind": "presence"}).encode()
    connection.sendall(bytes([frames.OPEN]) + len(request).to_bytes(4, "big") + request)
    assert connection.recv(5, socket.MSG_WAITALL)[0] == frames.READY
    return connection


def test_a_job_is_inactive_only_without_sessions(agent):
    for limit in (2000, 10_000, 40_000):  # On a busy machine the visitor may come too late.
        attempt_id = agent.start_ready(WAITS, inactivity_ms=limit)
        with contextlib.suppress(OSError, IndexError):
            visit = enter(agent, attempt_id)
            break
    with visit:
        # This one started later, with the same limit.
        unvisited, _ = agent.run(WAITS, inactivity_ms=limit)
        assert (unvisited["cause"], unvisited["exit_code"]) == ("inactive", 143)
        assert "inactivity_duration" in unvisited["message"]
        assert agent.states()[attempt_id]["phase"] == "running"
    assert agent.exited(attempt_id)["cause"] == "inactive"


def test_sessions_end_with_the_attempt(agent):
    attempt_id = agent.start_ready("echo ready; until [ -e done ]; do sleep 0.02; done")
    with enter(agent, attempt_id) as connection:
        (agent.attempt_folder(attempt_id) / "work/done").touch()
        assert agent.exited(attempt_id)["exit_code"] == 0
        assert connection.recv(1) == b""


def test_a_job_from_before_an_upgrade_still_takes_sessions(own_agent):
    attempt_id = own_agent.start_ready(WAITS)
    with zipfile.ZipFile(own_agent.bundle) as old:
        members = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(own_agent.bundle, "w") as new:
        for name, source in members.items():
            new.writestr(name, source + b"# Newer.\n")
    own_agent.up()

    enter(own_agent, attempt_id).close()
