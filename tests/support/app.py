"""A replica for tests to serve from. Files in $CONTROL make it misbehave."""

import base64
import hashlib
import json
import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

CONTROL, REPLICA = Path(os.environ["CONTROL"]), os.environ["SKERRY_REPLICA"]
VERSION = os.environ.get("VERSION", "")
WARM_TIME = time.monotonic() + float(os.environ.get("WARMING", 0))


def is_told(order):
    whom = ("all", REPLICA, f"{VERSION}-{REPLICA}", VERSION, f"pid-{os.getpid()}")
    return any((CONTROL / f"{order}-{who}").exists() for who in whom)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        while is_told("hang"):
            time.sleep(0.02)
        if time.monotonic() < WARM_TIME or is_told("fail"):
            self.reply(500, {"error": "not now"})
        elif is_told("reset") and self.path != "/health":
            self.close_connection = True
        elif self.headers.get("upgrade") == "websocket":
            self.echo_bytes()
        elif self.path == "/stream":
            self.stream(self.until_told())
        elif self.path.endswith("/chat/completions") and json.loads(body).get("stream"):
            self.stream(self.completion(json.loads(body)))
        else:
            headers = {name.lower(): value for name, value in self.headers.items()}
            self.reply(
                200, {**self.who(), "path": self.path, "size": len(body), "headers": headers}
            )

    do_GET = do_POST = answer

    def who(self):
        return {"version": VERSION, "replica": int(REPLICA), "pid": os.getpid()}

    def until_told(self):
        yield json.dumps(self.who()) + "\n"
        while not is_told("finish"):
            time.sleep(0.02)
        yield "the end\n"

    def completion(self, request):
        for word in [VERSION, " heard ", request["messages"][-1]["content"]]:
            choice = {"index": 0, "delta": {"content": word}}
            chunk = {
                "id": "c",
                "object": "chat.completion.chunk",
                "created": 1,
                "choices": [choice],
            }
            yield f"data: {json.dumps({**chunk, 'model': request['model']})}\n\n"
        yield "data: [DONE]\n\n"

    def reply(self, status, content):
        data = json.dumps(content).encode()
        # In one piece: if the way is cut after the headers have gone on, nobody can retry.
        head = f"HTTP/1.1 {status} Status\r\ncontent-length: {len(data)}\r\n\r\n"
        self.wfile.write(head.encode() + data)

    def stream(self, parts):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for part in parts:
            self.wfile.write(f"{len(part):x}\r\n{part}\r\n".encode())
        self.wfile.write(b"0\r\n\r\n")

    def echo_bytes(self):
        key = self.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("upgrade", "websocket")
        self.send_header("connection", "upgrade")
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_header("sec-websocket-accept", accept)
        self.end_headers()
        while data := self.connection.recv(4096):
            self.wfile.write(data)
        self.close_connection = True

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, *_):
        pass


if __name__ == "__main__":
    if os.environ.get("CRASH"):
        raise SystemExit("the model is missing")
    Server(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
