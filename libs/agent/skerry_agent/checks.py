"""One check of a replica. Each returns why it failed, or nothing."""

from __future__ import annotations

import contextlib
import errno
import http.client
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from urllib.parse import quote

from skerry_agent import shell
from skerry_agent.docker import DockerError, Engine
from skerry_agent.job_context import JobContext
from skerry_agent.ports import LOOPBACK
from skerry_agent.protocol import Check

_OUR_OWN_TROUBLE = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EADDRNOTAVAIL)
_PROXY_SECONDS = 0.05
_OUTPUT_BYTES = 120
# The engine cannot end an exec, so the command must be ended from inside.
_WITH_TIMEOUT = (
    'if command -v timeout >/dev/null; then exec timeout -s KILL "$1" "$0" -c "$2"; fi; '
    'exec "$0" -c "$2"'
)


class NotExecuted(Exception):
    """The host is at fault, so this says nothing of the replica."""


def execute(check: Check, port: int, context: JobContext) -> str:
    seconds = check["timeout_ms"] / 1000
    try:
        if check["type"] == "tcp":
            return _connect(port, context, seconds)
        if check["type"] == "http":
            return _request(check, port, seconds)
        run = _run_in_container if context.container_id else _run
        code, output = run(check["command"], context, seconds)
    except (socket.timeout, subprocess.TimeoutExpired):
        return f"It took more than {seconds:g}s."
    except (OSError, DockerError, ValueError) as error:
        is_ours = not isinstance(error, OSError) or error.errno in _OUR_OWN_TROUBLE
        if is_ours or check["type"] == "exec":
            raise NotExecuted(
                f"{getattr(error, 'strerror', None) or type(error).__name__}."
            ) from None
        return _closed(context)
    said = " ".join(output.decode(errors="replace").split())
    return f"It exited with code {code}{f': {said}' if said else '.'}" if code else ""


def knock(port: int, context: JobContext, seconds: float) -> str:
    try:
        return _connect(port, context, seconds)
    except OSError:
        return _closed(context)


def _closed(context: JobContext) -> str:
    address = "0.0.0.0" if context.container_id else LOOPBACK
    return f"Nothing answers at {address}, port {context.env['PORT']}."


def _connect(port: int, context: JobContext, seconds: float) -> str:
    with socket.create_connection((LOOPBACK, port), seconds) as connection:
        if context.container_id:
            # Docker's proxy accepts for any container, and hangs up if nothing listens there.
            connection.settimeout(_PROXY_SECONDS)
            with contextlib.suppress(socket.timeout):
                return "" if connection.recv(1) else _closed(context)
    return ""


def _request(check: Check, port: int, seconds: float) -> str:
    deadline = time.monotonic() + seconds
    with contextlib.closing(http.client.HTTPConnection(LOOPBACK, port, timeout=seconds)) as client:
        client.connect()
        # A socket's timeout bounds each read, and a reply may trickle.
        limit = threading.Timer(seconds, _cut_off, [client.sock])
        limit.start()
        try:
            pairs = (header.partition(": ") for header in check["headers"])
            headers = {name: value.encode() for name, _, value in pairs}
            url = quote(check["url"], safe="!#$%&'()*+,/:;=?@[]~")
            client.request(check["method"], url, check["body"].encode() or None, headers)
            reply = client.getresponse()
            reply.read(2**20)
        except (http.client.HTTPException, ConnectionError):
            if time.monotonic() < deadline:
                return "It hung up, or did not answer in HTTP."
        finally:
            limit.cancel()
    if time.monotonic() >= deadline:
        raise socket.timeout
    return "" if 200 <= reply.status < 300 else f"It answered {reply.status}."


def _cut_off(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _run(command: str, context: JobContext, seconds: float) -> tuple[int, bytes]:
    with tempfile.TemporaryFile(dir=".") as output:
        child = subprocess.Popen(
            [context.shell, "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=context.working_dir,
            env=shell.environment(context.env),
            start_new_session=True,
        )
        try:
            child.wait(seconds)
        finally:
            with contextlib.suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
            code = child.wait()
        output.seek(max(0, output.tell() - _OUTPUT_BYTES))
        return code, output.read(_OUTPUT_BYTES)


def _run_in_container(command: str, context: JobContext, seconds: float) -> tuple[int, bytes]:
    engine, deadline = Engine(context.docker_socket, seconds), time.monotonic() + seconds
    program = context.shell or "/bin/sh"
    config = {
        "Cmd": [program, "-c", _WITH_TIMEOUT, program, str(int(seconds) + 1), command],
        "Env": [f"{name}={value}" for name, value in context.env.items()],
        "WorkingDir": context.working_dir,
        "AttachStdout": True,
        "Tty": True,
    }
    path = f"/exec/{engine.json('POST', f'/containers/{context.container_id}/exec', config)['Id']}"
    output = b""
    with engine.hijack(f"{path}/start", {"Tty": True}) as stream:
        while True:
            stream.settimeout(max(0.001, deadline - time.monotonic()))
            if not (data := stream.recv(65536)):
                break
            output = (output + data)[-_OUTPUT_BYTES:]
    while (state := engine.json("GET", f"{path}/json"))["Running"]:
        if time.monotonic() > deadline:
            raise socket.timeout
        time.sleep(0.02)
    return state["ExitCode"], output
