"""The shim's handle on the forker, which it starts again whenever it is needed and gone."""

from __future__ import annotations

import asyncio
import resource
import socket
import subprocess

from skerry_agent.folder import Folder


class Launcher:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._forker: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        # The shim raises its own limit; jobs get the one that it was started with.
        self._file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)

    def preload(self) -> socket.socket:
        if self._forker is not None and self._forker[0].poll() is not None:
            self.close()
        if self._forker is None:
            self._forker = self._start_forker()
            # The forker never writes, so readable means dead.
            asyncio.get_running_loop().add_reader(self._forker[1], self.close)
        return self._forker[1]

    def launch(self, attempt_id: str) -> socket.socket:
        """Have a runner forked, and return the link on which it expects its START."""
        address = self._folder.runner_socket(attempt_id)
        requests = self.preload()
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen()
            connection = connect(address)
            try:
                socket.send_fds(requests, [attempt_id.encode()], [listener.fileno()])
            except OSError:
                connection.close()
                raise
        return connection

    def close(self) -> None:
        if self._forker is None:
            return
        process, requests = self._forker
        self._forker = None
        asyncio.get_running_loop().remove_reader(requests)
        requests.close()
        process.kill()
        process.wait()

    def _start_forker(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        raised_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        with theirs:
            try:
                process = subprocess.Popen(
                    self._folder.command_line("runner"), stdin=theirs.fileno()
                )
            except OSError:
                ours.close()
                raise
        if raised_limit != self._file_limit:
            resource.prlimit(process.pid, resource.RLIMIT_NOFILE, self._file_limit)
        ours.setblocking(False)
        return process, ours


def connect(address: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.setblocking(False)
        connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection
