import contextlib
import os
import shlex
import socket
from pathlib import Path

import pytest

from skerry_agent.sessions import frames
from tests.agent.session_driver import Refusal
from tests.agent.session_jobs import in_containers, in_process, python_for_anyone
from tests.agent.session_jobs import job as job

# Greets, and either closes its own half first, or echoes all it got once the client has closed.
SERVER = """
import socket, sys
where, closes_first = sys.argv[1], len(sys.argv) > 2
if where.endswith(".sock"):
    server = socket.socket(socket.AF_UNIX)
    server.bind(where)
    server.listen()
    print(0, "listening", flush=True)
else:
    server = socket.create_server((where, 0), family=socket.AF_INET6 if ":" in where else 2)
    print(server.getsockname()[1], "listening", flush=True)
while True:
    with server.accept()[0] as client:
        client.sendall(b"hello")
        if closes_first:
            client.shutdown(socket.SHUT_WR)
            print("got", client.makefile().read(), flush=True)
        else:
            client.sendall(client.makefile("rb").read())
"""


def with_python(job, more=(), **fields):
    """A job like this one in which the host's Python can play a server."""
    folders = ["/lib", "/lib64", str(Path(python_for_anyone()).parents[1])]
    volumes = [{"instance_path": path, "path": path} for path in folders if os.path.exists(path)]
    return job.another(volumes=[*volumes, *more], **fields)


@pytest.fixture(scope="module")
def host(job):
    with with_python(job) as running:
        yield running


@contextlib.contextmanager
def serving(job, *arguments):
    with job.start(shlex.join([python_for_anyone(), "-Ic", SERVER, *arguments])) as server:
        server.port = int(server.expect(b"listening").split()[0])
        yield server


def exchange(job, data, **target):
    with job.open("connect", **target) as session:
        return session.finish(data).stdout


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.2", "::1"])
def test_a_port_on_the_jobs_loopback_is_reached_and_half_closed(host, address):
    if address == "::1" and "lo" not in host.run("cat /proc/net/if_inet6").stdout.decode():
        address = "127.0.0.3"  # Some engines turn IPv6 off on their bridge.
    data = os.urandom(3 << 20)
    with serving(host, address) as server:
        assert exchange(host, data, port=server.port) == b"hello" + data


def test_the_server_may_close_its_half_first(host):
    with serving(host, "127.0.0.1", "first") as server:
        with host.open("connect", port=server.port) as session:
            session.expect(b"hello")
            assert session.collect() == frames.EOF
            session.finish(b"late")
        assert server.expect(b"got late")


def test_a_unix_socket_is_reached_by_any_of_its_paths(host):
    with serving(host, "mine.sock"):
        host.output("ln -s mine.sock alias")
        assert exchange(host, b"!", path="mine.sock") == b"hello!"
        assert exchange(host, b"!", path="alias") == b"hello!"


def test_another_jobs_port_is_refused(job, host):
    with serving(host, "127.0.0.1") as server, pytest.raises(Refusal) as refusal:
        job.open("connect", port=server.port)
    assert ("Nothing in the job" if job.container else "outside the job") in str(refusal.value)


@in_process
def test_an_outsiders_port_is_refused_untouched(job):
    with socket.create_server(("127.0.0.1", 0)) as outsider:
        with pytest.raises(Refusal, match="only what the job itself listens on"):
            job.open("connect", port=outsider.getsockname()[1])
        outsider.setblocking(False)
        with pytest.raises(BlockingIOError):
            outsider.accept()


def test_an_outsiders_unix_socket_is_refused_even_in_place_of_the_jobs(job):
    shared = job.agent.folder.parent / "shared"
    shared.mkdir()
    shared.chmod(0o777)
    volume = {"instance_path": str(shared), "path": str(shared)}
    theirs, mine = str(shared / "theirs.sock"), str(shared / "mine.sock")
    with socket.socket(socket.AF_UNIX) as outsider, with_python(job, more=[volume]) as other:
        outsider.bind(theirs)
        outsider.listen()
        os.chmod(theirs, 0o777)
        with serving(other, mine):
            assert exchange(other, b"", path=mine) == b"hello"
            with pytest.raises(Refusal, match="No process of the job"):
                other.open("connect", path=theirs)
            os.replace(theirs, mine)
            with pytest.raises(Refusal, match="No process of the job"):
                other.open("connect", path=mine)


@in_containers
def test_on_the_hosts_network_only_the_containers_own_ports_are_reached(job):
    with with_python(job, host_network=True) as other:
        # Wildcards are safe here: this "host" is the engine's own namespace.
        for address in ("0.0.0.0", "::", "::1"):
            with serving(other, address) as server:
                assert exchange(other, b"!", port=server.port) == b"hello!"
        registry_port = int(job.engine.public_image.partition("/")[0].partition(":")[2])
        with pytest.raises(Refusal, match="outside the job"):
            other.open("connect", port=registry_port)
