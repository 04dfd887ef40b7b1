"""The gateway's end of a session. As a program, it stands where ssh would for sftp and rsync."""

import json
import os
import socket
import sys
import threading
from pathlib import Path

from skerry_agent.sessions import frames

PATIENCE = 30


class Refusal(Exception):
    pass


class Session:
    def __init__(self, folder, **request):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self._incoming = self.socket.makefile("rb")
        self.stdout, self.stderr, self.code = bytearray(), bytearray(), None
        handle = os.open(folder, os.O_PATH)
        try:
            self.socket.connect(f"/proc/self/fd/{handle}/session.sock")
            self.send(frames.OPEN, json.dumps(request).encode())
            kind, reason = self.receive()
            if kind != frames.READY:
                raise Refusal(reason.decode())
        except BaseException:
            self.close()
            raise
        finally:
            os.close(handle)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._incoming.close()
        self.socket.close()

    def send(self, kind, payload=b""):
        self.socket.sendall(frames.encode(kind, payload))

    def write(self, data):
        for start in range(0, len(data), frames.MAX_PAYLOAD):
            self.send(frames.DATA, data[start : start + frames.MAX_PAYLOAD])

    def receive(self):
        """The next frame. Its kind is None once the agent has closed the session."""
        header = self._incoming.read(frames.HEADER.size)
        if not header:
            return None, b""
        kind, length = frames.HEADER.unpack(header)
        assert length <= frames.MAX_PAYLOAD
        return kind, self._incoming.read(length)

    def collect(self):
        kind, payload = self.receive()
        if kind in (frames.DATA, frames.STDERR):
            (self.stdout if kind == frames.DATA else self.stderr).extend(payload)
        elif kind == frames.EXIT:
            self.code = json.loads(payload)["code"]
        return kind

    def expect(self, text):
        """Wait for this output, and return what came up to its end."""
        while text not in self.stdout:
            assert self.collect() is not None, (self.stdout, self.stderr)
        end = self.stdout.index(text) + len(text)
        seen, self.stdout = self.stdout[:end], self.stdout[end:]
        return seen

    def finish(self, data=b""):
        """Send the last input while reading all of the output."""
        writer = threading.Thread(target=lambda: (self.write(data), self.send(frames.EOF)))
        writer.start()
        while self.collect() is not None:
            pass
        writer.join()
        return self


def _bridge(folder, words):
    request = {"kind": "sftp"}
    if "rsync" in words:
        request = {"kind": "exec", "command": " ".join(words[words.index("rsync") :])}
    session = Session(Path(folder), **request)

    # rsync hands over descriptors that do not block.
    os.set_blocking(0, True)
    os.set_blocking(1, True)

    def feed():
        while data := os.read(0, frames.MAX_PAYLOAD):
            session.write(data)
        session.send(frames.EOF)

    threading.Thread(target=feed, daemon=True).start()
    while session.collect() is not None:
        while session.stdout:
            del session.stdout[: os.write(1, session.stdout)]
    sys.stderr.buffer.write(session.stderr)
    sys.stderr.buffer.flush()
    os._exit(255 if session.code is None else session.code)


if __name__ == "__main__":
    _bridge(sys.argv[1], sys.argv[2:])
