"""A person who reaches jobs through the SSH front door, with folders and a token of their own."""

import contextlib
import os
import pty
import select
import signal
import socket
import subprocess
import termios
from pathlib import Path
from shlex import quote

from tests.support.system import SKERRY
from tests.support.waiting import PATIENCE, until

# Serves a port of its own choosing, or a Unix socket, and writes which to a file. It answers a
# connection's end with its name and all that it was sent.
_ECHO = """
import os, socket, sys, threading
def answer(c):
    with c:
        c.sendall(sys.argv[2].encode() + b"".join(iter(lambda: c.recv(65536), b"")))
where = sys.argv[3]
if where.isdecimal():
    server = socket.create_server(("127.0.0.1", int(where)))
    where = server.getsockname()[1]
else:
    server = socket.create_server(where, family=socket.AF_UNIX)
with open(sys.argv[1] + ".new", "w") as file:
    file.write(str(where))
os.rename(sys.argv[1] + ".new", sys.argv[1])
while True:
    threading.Thread(target=answer, args=[server.accept()[0]]).start()
"""


def echo_server(port_file, name="job:", where=0):
    return f"python3 -c {quote(_ECHO)} {quote(str(port_file))} {name} {where}"


def served_port(port_file):
    return int(until(lambda: port_file.exists() and port_file.read_text(), "the job's server"))


def dial(port):
    def attempt():
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port), PATIENCE)

    return until(attempt, f"port {port} to listen")


def exchange(connection, data):
    """Send, half-close, and return the whole answer."""
    with connection:
        try:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            return b"".join(iter(lambda: connection.recv(1 << 20), b""))
        except TimeoutError:
            raise
        except OSError:
            return b""


def read_until(stream, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([stream], [], [], PATIENCE)[0], seen
        piece = os.read(stream.fileno(), 65536)
        assert piece, seen
        seen += piece
    return seen


class Person:
    def __init__(self, system, folder, token=None, project="main"):
        self.home = Path(folder) / "my home"
        self.home.mkdir(parents=True, exist_ok=True)
        self.skerry_home = self.home / "skerry 100%"
        self.config = self.home / ".ssh/config"
        self.env = {k: v for k, v in system.environment.items() if k != "SSH_AUTH_SOCK"} | {
            "HOME": str(self.home),
            "SKERRY_HOME": str(self.skerry_home),
            "SKERRY_ADDRESS": system.address,
            "SKERRY_TOKEN": token or system.token,
            "SKERRY_PROJECT": project,
            "TERM": "xterm",
        }

    def run(self, *command, stdin=b"", **env):
        return subprocess.run(
            command, input=stdin, capture_output=True, env=self.env | env, timeout=PATIENCE
        )

    def skerry(self, *arguments, **options):
        return self.run(SKERRY, *arguments, **options)

    def ssh(self, *arguments):
        """OpenSSH finds ~ through the user's account, not HOME, and so must be shown the file."""
        return ["ssh", "-F", self.config, *arguments]

    @contextlib.contextmanager
    def start(self, *command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, env=self.env, bufsize=0, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextlib.contextmanager
    def attached(self, run):
        """Yields the process, with what it printed as `directions`."""
        with self.start(SKERRY, "attach", run.name) as process:
            try:
                process.directions = read_until(process.stdout, b"Connect with").decode()
            except AssertionError:
                process.kill()
                raise AssertionError(process.stderr.read().decode()) from None
            yield process
            process.send_signal(signal.SIGINT)
            process.wait(PATIENCE)

    @contextlib.contextmanager
    def on_terminal(self, *command):
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, 80))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        with (
            subprocess.Popen(["setsid", "--ctty", *command], env=self.env, **streams) as process,
            open(ours, "r+b", buffering=0) as terminal,
        ):
            os.close(theirs)
            try:
                yield process, terminal
            finally:
                process.kill()


@contextlib.contextmanager
def running(system, spec, client=None):
    client = client or system.client
    run = client.apply_run(spec)
    try:
        yield client.wait_run(run.id, "running", PATIENCE)
    finally:
        client.wait_run(client.stop_run(run.id, abort=True).id, "finished", PATIENCE)
