"""Tasks of several nodes, on hosts that each have a network namespace."""

import contextlib
import shlex
import sys

import pytest

from skerry.runs.v1 import runs_pb2 as api
from tests.support.fleets import SshFleet, shim_of
from tests.support.jobs import gate
from tests.support.network import Network
from tests.support.sshd import SYSTEM_PATH, Sshd
from tests.support.system import PRICED, System, task
from tests.support.tools import REPOSITORY, torch_programs
from tests.support.waiting import until

pytestmark = pytest.mark.journeys

# Node 0 sums what the others send, and answers them. It fails if a peer leaves, as gloo does.
RENDEZVOUS = """
import os, socket, sys, time
rank, count = int(os.environ["SKERRY_NODE_RANK"]), int(os.environ["DSTACK_NODES_NUM"])
master = os.environ["SKERRY_MASTER_NODE_IP"], 29500
assert master[0] == os.environ["DSTACK_NODES_IPS"].split("\\n")[0]
socket.socket().bind((os.environ["SKERRY_NODES_IPS"].split()[rank], 0))
if rank == 0:
    server = socket.create_server(master)
    peers = [server.accept()[0] for _ in range(count - 1)]
else:
    while (peer := socket.socket()).connect_ex(master):
        time.sleep(0.02)
    peers = [peer]
while True:
    for peer in peers:
        peer.send(bytes([rank + 1]))
    print("the sum is", rank + 1 + sum(peer.recv(1)[0] for peer in peers))
    if os.environ["SKERRY_ATTEMPT"] >= sys.argv[1]:
        break
    time.sleep(0.1)
"""


def rendezvous(last_attempt=1):
    return f"{sys.executable} -IS -u -c {shlex.quote(RENDEZVOUS)} {last_attempt}"


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with System(tmp_path_factory.mktemp("home"), PRICED + "host_grace: 3s\n") as system:
        yield system
        assert system.logged_errors() == []


@pytest.fixture
def cluster(system):
    with Network() as network, contextlib.ExitStack() as hosts:

        def new_host():
            return hosts.enter_context(Sshd(place=network.add()))

        with SshFleet(system, new_host(), new_host(), placement="cluster") as fleet:
            fleet.new_host = new_host
            yield fleet


def log(system, run, node=0, attempt=None):
    chunks = system.client.stream_logs(run.id, node=node, attempt=attempt)
    return b"".join(chunk.data for chunk in chunks).decode()


def kill_and_replace_a_host(system, cluster, run):
    until(lambda: "the sum is 3" in log(system, run, 1))
    name = system.client.get_run(run.id).jobs[1].attempts[0].instance
    position = [one.name for one in cluster.instances()].index(name)
    cluster.entries[position].power_off()
    until(lambda: len(system.client.get_run(run.id).jobs[0].attempts) == 2, "the retry")
    assert system.client.get_run(run.id).jobs[0].attempts[1].instance == ""
    cluster.entries[position] = cluster.new_host()
    cluster.apply()


def assert_both_nodes_were_tried_again(system, run):
    assert run.status == api.RUN_STATUS_DONE, run.message
    assert run.jobs[1].attempts[0].reason == api.ATTEMPT_REASON_INTERRUPTED
    assert [len(job.attempts) for job in run.jobs] == [2, 2]
    assert all("the sum is 3" in log(system, run, node, n) for node in (0, 1) for n in (1, 2))


def test_nodes_meet_and_meet_again_after_a_host_is_killed_and_replaced(system, cluster):
    retry = {"on_events": ["RETRY_EVENT_INTERRUPTION"], "backoff": {"seconds": 1}}
    run = system.start(task(rendezvous(last_attempt=2), nodes=2, retry=retry))

    kill_and_replace_a_host(system, cluster, run)

    assert_both_nodes_were_tried_again(system, system.finish(run))


@pytest.mark.faults
@pytest.mark.timeout(1800)
def test_torchrun_all_reduces_and_again_after_a_host_is_killed_and_replaced(system, cluster):
    env = {"PATH": f"{torch_programs()}:{SYSTEM_PATH}"}
    cluster.keys["env"] = env
    cluster.apply()
    apply = ("apply", "-y", "-f", REPOSITORY / "examples/all-reduce/task.yml")
    assert b"step 9: the sum is 3" in system.skerry(*apply).stdout

    system.skerry(*apply, "-d", "-e", "STEPS=100")
    run = system.client.wait_run("all-reduce", "running")
    kill_and_replace_a_host(system, cluster, run)

    assert_both_nodes_were_tried_again(system, system.finish(run))
    assert "Attempt 2, step 99: the sum is 3" in log(system, run)


def test_two_gangs_wait_for_room_for_both_nodes_and_both_finish(system, cluster, tmp_path):
    everything = {"cpu": {"count": {"min": cluster.instances()[0].total.cpus}}}
    blocker = system.start(task(gate(tmp_path / "go"), resources=everything))
    gangs = [system.client.apply_run(task(rendezvous(), nodes=2)) for _ in range(2)]

    until(lambda: all("2 hosts" in system.client.get_run(one.id).message for one in gangs))
    assert sorted(cluster.statuses()) == ["BUSY", "IDLE"]
    (tmp_path / "go").touch()

    assert {system.finish(run).status for run in (blocker, *gangs)} == {api.RUN_STATUS_DONE}


def test_no_node_begins_while_another_cannot_and_one_failure_ends_all(system, cluster, tmp_path):
    host = cluster.entries[1]
    spec = task(f"touch {tmp_path}/$SKERRY_NODE_RANK", "sleep 1000", nodes=2)
    shim = shim_of(host)
    shim.suspend()
    try:
        run = system.client.apply_run(spec)
        until(lambda: "other nodes" in str(system.client.get_run(run.id).jobs))
        system.until_replaced("runs", system.kill("runs"))
        assert list(tmp_path.iterdir()) == []
    finally:
        shim.resume()
    until(lambda: len(list(tmp_path.iterdir())) == 2)
    system.client.stop_run(run.id)
    assert system.finish(run).status == api.RUN_STATUS_STOPPED

    text = b"{type: task, nodes: 2, commands: ['[ $SKERRY_NODE_RANK = 0 ] || exit 7', sleep 1000]}"
    done = system.skerry("apply", "-f", "-", "-y", stdin=text, check=False)
    assert done.returncode == 7 and b"Node 1: Exited with code 7" in done.stderr
