"""Stock OpenSSH, scp and rsync on a job of the local fleet."""

import asyncio
import os
import random
import socket
import struct
import termios

import asyncssh
import psutil
import pytest

from skerry_gateway.front_door.connection import MAX_CHANNELS
from tests.support.door import (
    Person,
    dial,
    echo_server,
    exchange,
    read_until,
    running,
    served_port,
)
from tests.support.ports import free_port
from tests.support.system import SKERRY, last_attempt, task
from tests.support.waiting import PATIENCE, until

BINARY = random.Random(0).randbytes(6_000_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("door")


@pytest.fixture(scope="module")
def job(system, folder):
    with running(system, task(echo_server(folder / "port"), env={"COLOUR": "teal"})) as run:
        yield run


@pytest.fixture(scope="module")
def me(system, folder, job):
    person = Person(system, folder)
    with person.attached(job):
        yield person


def test_a_command_has_the_jobs_surroundings_and_its_own_streams_and_exit_code(me, job):
    done = me.skerry("ssh", job.name, "--", "echo $COLOUR; pwd; echo oops >&2; exit 42")

    assert done.stdout.decode().split() == ["teal", last_attempt(job).working_dir]
    assert (done.returncode, done.stderr) == (42, b"oops\n")


def test_several_arguments_stay_separate_words(me, job):
    done = me.skerry("ssh", job.name, "--", "printf", "[%s]", "a  b", "$COLOUR", "", "-x")

    assert done.stdout == b"[a  b][$COLOUR][][-x]"


def test_binary_data_passes_both_ways(me, job):
    done = me.run(*me.ssh(job.name, "cat"), stdin=BINARY)

    assert (done.returncode, done.stdout == BINARY) == (0, True)


def test_a_command_that_ignores_its_input_still_reports_its_end(me, job):
    done = me.run(*me.ssh(job.name, "head -c 3; exit 7"), stdin=BINARY)

    assert (done.returncode, done.stdout) == (7, BINARY[:3])


def test_a_command_ends_when_nobody_reads_its_output(me, job):
    with me.start(*me.ssh(job.name, "yes")) as ssh:
        read_until(ssh.stdout, b"y\n")
        ssh.stdout.close()

        assert ssh.wait(PATIENCE) == 141


def test_a_shell_has_a_terminal_that_resizes_and_interrupts(me, job):
    with me.on_terminal(SKERRY, "ssh", job.name) as (ssh, terminal):
        terminal.write(b"echo $TERM $(stty size)\n")
        read_until(terminal, b"xterm 24 80")
        terminal.write(b"until [ \"$(stty size)\" = '50 132' ]; do :; done; echo resized-$?\n")
        termios.tcsetwinsize(terminal, (50, 132))
        read_until(terminal, b"resized-0")
        terminal.write(b"sh -c 'echo asleep-$?; exec sleep 600'\n")
        read_until(terminal, b"asleep-0")
        terminal.write(b"\x03")
        read_until(terminal, b"^C")
        terminal.write(b"exit $?\n")

        assert ssh.wait(PATIENCE) == 130


def test_a_reader_that_stalls_holds_the_job_back(system, me, job):
    gateway = psutil.Process(system.pid("agent-gateway"))
    before = gateway.memory_info().rss
    with me.start(*me.ssh(job.name, "echo $$; exec cat /dev/zero")) as flood:
        writer = psutil.Process(int(flood.stdout.readline()))

        def is_stuck():
            written = writer.io_counters().write_chars
            assert me.run(*me.ssh(job.name, "echo alive")).stdout == b"alive\n"
            return writer.io_counters().write_chars == written > 0

        until(is_stuck, "the flood to stall")
        assert gateway.memory_info().rss - before < 32 << 20
    until(lambda: not writer.is_running(), "the command to end with its client")


def test_scp_and_rsync_copy_both_ways(me, job, tmp_path):
    (tmp_path / "sent").write_bytes(BINARY)
    for copy in (["scp", "-F", me.config], ["rsync", "-e", f"ssh -F '{me.config}'"]):
        there, back = f"{job.name}:{copy[0]}.bin", tmp_path / copy[0]
        for ends in ((tmp_path / "sent", there), (there, back)):
            done = me.run(*copy, *ends)
            assert done.returncode == 0, done.stderr

        assert back.read_bytes() == BINARY
    assert {"scp.bin", "rsync.bin"} <= set(os.listdir(last_attempt(job).working_dir))


def test_a_forward_carries_data_past_a_half_close(me, job, folder):
    local = free_port()
    with me.start(*me.ssh("-N", f"-L{local}:localhost:{served_port(folder / 'port')}", job.name)):
        assert exchange(dial(local), BINARY) == b"job:" + BINARY


def test_a_forward_reaches_only_what_the_job_listens_on(system, me, job, folder, tmp_path):
    def through(target):
        return me.run(*me.ssh("-oLogLevel=INFO", "-W", target, job.name), stdin=b"hello")

    own = served_port(folder / "port")
    assert through(f"127.0.0.1:{own}").stdout == b"job:hello"
    with (
        socket.create_server(("127.0.0.1", 0)) as ours,
        running(system, task(echo_server(tmp_path / "port", "other:"))),
    ):
        for port in (ours.getsockname()[1], served_port(tmp_path / "port")):
            done = through(f"localhost:{port}")
            assert (done.returncode, done.stdout) == (255, b"")
            assert b"connect failed" in done.stderr
        ours.setblocking(False)
        with pytest.raises(BlockingIOError):
            ours.accept()
    # This leads to the job's port too, but is no loopback address.
    assert b"only the job's own ports" in through(f"0.0.0.0:{own}").stderr


def test_remote_agent_and_x11_forwarding_are_refused(me, job):
    remote = ["-oExitOnForwardFailure=yes", f"-R{free_port()}:localhost:{free_port()}"]
    assert b"remote port forwarding failed" in me.run(*me.ssh(*remote, job.name, "true")).stderr

    show = 'echo "[$SSH_AUTH_SOCK$DISPLAY]"'
    done = me.run("ssh-agent", *me.ssh("-A", "-Y", job.name, show), DISPLAY=":99")
    assert done.stdout == b"[]\n"


@pytest.mark.parametrize("kind", ["port", "socket"])
def test_vs_codes_remote_sequence(me, job, tmp_path_factory, kind):
    """It starts a server that outlives the connection, and comes back to it later."""
    scratch = tmp_path_factory.mktemp("vs")
    found, where = scratch / "found", 0 if kind == "port" else scratch / "server.sock"
    script = (
        f"nohup {echo_server(found, 'editor:', where)} >/dev/null 2>&1 </dev/null &\n"
        f'until [ -e {found} ]; do sleep 0.02; done; echo "listeningOn==$(cat {found})==end"\n'
    )
    for first in (True, False):
        local = free_port()
        forward = f"-D{local}" if kind == "port" else f"-L{local}:{where}"
        with me.start(*me.ssh("-T", forward, job.name, "bash")) as ssh:
            if first:
                ssh.stdin.write(script.encode())
                address = read_until(ssh.stdout, b"==end").split(b"==")[1]
            connection = dial(local)
            if kind == "port":
                _socks_connect(connection, int(address))

            assert exchange(connection, b"hello") == b"editor:hello"


def _socks_connect(connection, port):
    connection.sendall(b"\x05\x01\x00")
    assert connection.recv(2, socket.MSG_WAITALL) == b"\x05\x00"
    connection.sendall(b"\x05\x01\x00\x01\x7f\x00\x00\x01" + struct.pack(">H", port))
    assert connection.recv(10, socket.MSG_WAITALL)[:2] == b"\x05\x00"


def connect(system, me, job):
    """A client for what OpenSSH cannot be made to send."""
    access = system.client.get_ssh_access()
    host, _, port = access.address.rpartition(":")
    keys = [path for path in me.skerry_home.glob("ssh/keys/*") if path.suffix != ".pub"]
    trusted = ([asyncssh.import_public_key(access.host_key)], [], [])
    return asyncssh.connect(
        host,
        int(port),
        username=job.name,
        client_keys=keys,
        known_hosts=trusted,
        agent_path=None,
        config=None,
    )


async def test_signals_and_variables_reach_the_command(system, me, job):
    script = "trap 'exit 5' USR1; echo $LC_GREETING; while :; do sleep 0.02; done"
    async with asyncio.timeout(PATIENCE), connect(system, me, job) as ssh:
        process = await ssh.create_process(script, env={"LC_GREETING": "hello"})
        assert await process.stdout.readline() == "hello\n"
        process.send_signal("USR1")

        assert (await process.wait()).exit_status == 5


async def test_a_connections_channels_are_bounded_and_come_back(system, me, job):
    async with asyncio.timeout(PATIENCE), connect(system, me, job) as ssh:
        held = [await ssh.create_process(subsystem="skerry-attach") for _ in range(MAX_CHANNELS)]
        with pytest.raises(asyncssh.ChannelOpenError, match="at most 128 channels"):
            await ssh.run("true")
        for process in held:
            process.close()
            await process.wait_closed()

        assert (await ssh.run("echo in")).stdout == "in\n"


def test_idle_sockets_cannot_lock_the_door(system, me, job):
    port = int(system.client.get_ssh_access().address.rpartition(":")[2])
    idle = [dial(port) for _ in range(80)]
    try:
        assert me.run(*me.ssh(job.name, "echo in")).stdout == b"in\n"
        said_before_closing = b"".join(iter(lambda: idle[0].recv(4096), b""))
        assert said_before_closing.count(b"\n") <= 1
    finally:
        for each in idle:
            each.close()


def test_the_client_is_told_when_the_job_ends(system, me):
    with (
        running(system, task("sleep 600")) as run,
        me.start(SKERRY, "ssh", run.name, "--", "trap '' TERM HUP; echo in; sleep 600") as ssh,
    ):
        read_until(ssh.stdout, b"in")
        system.client.stop_run(run.id, abort=True)

        assert ssh.wait(PATIENCE) != 0
        assert f"{run.name} has ended".encode() in ssh.stderr.read()
    done = me.skerry("ssh", run.name)
    assert (done.returncode, f"{run.name} has finished".encode() in done.stderr) == (1, True)


def test_ssh_says_what_is_wrong(me, job):
    assert b"has no replica 0, node 3" in me.skerry("ssh", job.name, "--node", "3").stderr
    assert b"Install the OpenSSH client" in me.skerry("ssh", job.name, PATH="/nonexistent").stderr
    for login in ("no-such-run", f"{job.name}.main.1"):
        done = me.run(*me.ssh("-l", login, job.name, "true"))
        assert (done.returncode, b"is not running" in done.stderr) == (255, True)
